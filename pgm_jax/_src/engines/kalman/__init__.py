"""Square-root Kalman filters and smoothers. Read `update.py` first, and then `linear.py`.

Every array has the sequences on its last axis, `batch`, so that they fill a processor's vectors
however small the matrices are. Where all sequences have the same values, that axis has length one
and broadcasts. That is how sequences with the same gaps share their covariances.
"""
