"""Dynamic networks, as chains of factors or as linear systems. Read `steps.py` first."""
