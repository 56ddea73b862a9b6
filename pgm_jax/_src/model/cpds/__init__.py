"""The built-in conditional distributions. `table.py` is the simplest."""
