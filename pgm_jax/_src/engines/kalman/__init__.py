"""The square-root Kalman filter and smoother. Read `update.py` first, and then `linear.py`."""
