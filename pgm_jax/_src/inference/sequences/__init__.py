"""Solving dynamic networks. Read `solver.py` first."""
