"""Solving Bayesian and Markov networks. Read `factors.py` first."""
