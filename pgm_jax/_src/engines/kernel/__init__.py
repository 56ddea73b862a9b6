"""The CPU kernel: C++ inner loops that interpret a plan. Everything also runs without it."""
