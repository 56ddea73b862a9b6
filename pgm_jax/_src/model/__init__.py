"""The three kinds of model, and how they hold their parameters. Read `cpd.py` first."""
