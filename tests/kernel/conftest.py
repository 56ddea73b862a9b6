"""Every test here runs on each build of the kernel that this processor can run."""

import ctypes

import pytest

from pgm_jax._src.engines.kernel import library


@pytest.fixture(
    autouse=True, params=library.builds() or [None], ids=lambda path: path and path.stem
)
def build(request, kernel, monkeypatch):
    """Calls on NumPy arrays go to this build. Compiled code always calls the fastest."""
    chosen = ctypes.CDLL(str(request.param))
    chosen.pgm_run.restype = ctypes.c_char_p
    monkeypatch.setattr(library, "load", lambda: chosen)
