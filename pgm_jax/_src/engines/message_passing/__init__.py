"""Belief propagation and mean field, on factors that are grouped by shape.

Read `field.py` for the layout of the arrays, and then `belief_propagation.py`.
"""
