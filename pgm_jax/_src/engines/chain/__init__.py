"""Forward-backward and Viterbi. `passes.py` is the plain algorithm, and `scaled.py` is fast."""
