"""The verbs, and the way from them to an engine and back.

Read `verbs.py` and then `pipeline.py`. Each folder has the solvers for one kind of problem.
"""
