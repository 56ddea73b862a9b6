"""Files with parameters at their boundaries, as an earlier release wrote them."""

import pathlib

import equinox as eqx
import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

import pgm_jax as pgm
from tests.formats.boundary_models import MODELS

VERSION_1 = pathlib.Path(__file__).parent / "version_1"


@pytest.mark.parametrize("make", MODELS)
def test_old_files_open_with_their_zeros(make, tmp_path):
    """Never write these files again: each later release must read them as they are."""
    old, model = pgm.load(VERSION_1 / f"{make.__name__}.pgm"), make()
    assert jax.tree.structure(old) == jax.tree.structure(model)
    for found, wanted in zip(jax.tree.leaves(old), jax.tree.leaves(model), strict=True):
        assert_allclose(found, wanted, 1e-5)
    decayed = jax.tree.map(lambda leaf: leaf * 0.9, model)
    for saved in (model, decayed):
        pgm.save(saved, tmp_path / "m.pgm")
        assert eqx.tree_equal(pgm.load(tmp_path / "m.pgm"), saved)


def test_an_old_counted_zero_is_impossible():
    old = pgm.load(VERSION_1 / "counted_zeros.pgm")
    assert pgm.log_prob(old, {"a": 0, "b": 2}) == -np.inf
    assert_allclose(old["b"].probs[0], [1 / 3, 2 / 3, 0], 1e-6)
