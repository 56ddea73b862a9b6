"""Plates, as smaller networks or as repeated factors. Read `factorization.py` first."""
