"""Pictures. `scene.py` says what a diagram holds, and `diagrams.py` draws one."""
