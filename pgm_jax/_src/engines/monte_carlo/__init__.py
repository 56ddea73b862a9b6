"""Samplers of factor graphs, and the diagnostics of Markov chains. Read `gibbs.py` first."""
