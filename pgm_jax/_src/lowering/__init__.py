"""From a model and its evidence to what the engines take: factors, chains and linear systems.

Read `query.py` and `factor_graph.py` first, and then `networks.py`.
"""
