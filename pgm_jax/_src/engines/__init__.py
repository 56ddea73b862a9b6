"""The algorithms. They are given factors or a linear system as arrays, and never see a model.

Read `interface.py` first.
"""
