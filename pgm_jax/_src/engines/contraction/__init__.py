"""Exact inference by a planned contraction of tables.

Read `engine.py` first. `program.py` plans, and `passes.py` runs the plan in one of the `semirings`.
"""
