"""The kernel's forward-backward, called directly, against a plain recursion in logarithms."""

import hypothesis
import numpy as np
import pytest
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import special

from pgm_jax._src.engines.kernel import library


def recursion(moves, lengths, logs):
    """The totals and the smoothed beliefs, which are zero in padding and where impossible."""
    totals, beliefs = np.zeros(len(logs)), np.zeros(logs.shape)
    for row, length in enumerate(lengths):
        before, after = logs[row, :length].copy(), np.zeros_like(logs[row, :length])
        for t in range(1, length):
            before[t] += special.logsumexp(before[t - 1, :, None] + moves, 0)
            after[-t - 1] = special.logsumexp(moves + after[-t] + logs[row, length - t], 1)
        totals[row] = special.logsumexp(before[-1]) if length else 0
        if length and totals[row] > -np.inf:
            beliefs[row, :length] = special.softmax(before + after, -1)
    return totals, beliefs


def call(task, shapes, moves, lengths, logs, *more):
    plan, shapes = np.int32(logs.shape[:0:-1]), [(shape, logs.dtype) for shape in shapes]
    arrays = plan, moves, np.int32(lengths), logs, *more
    return library.call_on_host(library.OF_CHAIN + task, shapes, *arrays)


@hypothesis.settings(suppress_health_check=list(hypothesis.HealthCheck))
@hypothesis.given(
    seed=st.integers(0, 10_000),
    states=st.sampled_from([1, 2, 8, 9, 31]),
    spread=st.sampled_from([1.0, 30.0, 400.0]),
    lengths=st.sampled_from([[19, 0, 1, 10], [19, 19, 19, 19, 12], [3, 0, 19], [0] * 4]),
)
def test_beliefs_and_their_derivatives(seed, states, spread, lengths):
    rng, rows = np.random.default_rng(seed), len(lengths)

    def with_zeros(shape):
        return np.where(rng.random(shape) < 0.15, -np.inf, rng.normal(size=shape) * spread)

    moves, logs = with_zeros((states, states)), with_zeros((rows, 19, states))
    shapes, arrays = [(rows,), logs.shape], (moves, lengths, logs)
    total, beliefs = call(library.SUMS, shapes, *arrays)
    for found, expected in zip((total, beliefs), recursion(*arrays), strict=True):
        assert_allclose(found, expected, atol=1e-9)
    assert_allclose(call(library.SUMS, [(rows,), (rows, 0)], *arrays)[0], total)
    single = call(library.SUMS, shapes, np.float32(moves), lengths, np.float32(logs))[1]
    assert_allclose(single, beliefs, rtol=2e-6 * spread, atol=1e-36)

    tangents, step = (rng.normal(size=moves.shape), rng.normal(size=logs.shape)), 1e-4
    changes = call(library.TANGENTS, shapes, *arrays, beliefs, *tangents)
    up, down = (
        recursion(moves + h * tangents[0], lengths, logs + h * tangents[1]) for h in (step, -step)
    )
    for found, high, low in zip(changes, up, down, strict=True):
        difference = np.nan_to_num(high, neginf=0) - np.nan_to_num(low, neginf=0)
        assert_allclose(found, difference / (2 * step), atol=1e-5)

    for steps in (19, 0):
        weights = rng.normal(size=rows), rng.normal(size=(rows, steps, states))
        held, shapes = beliefs[:, :steps], [moves.shape, logs.shape]
        gradients = call(library.GRADIENT, shapes, *arrays, held, *weights)
        backward = sum(np.vdot(g, t) for g, t in zip(gradients, tangents, strict=True))
        forward = changes[0] @ weights[0] + np.vdot(changes[1][:, :steps], weights[1])
        assert backward == pytest.approx(forward, abs=1e-8)


def test_a_length_out_of_range_stays_in_bounds():
    moves, logs = np.zeros((2, 2)), np.zeros((2, 3, 2))
    total, _ = call(library.SUMS, [(2,), logs.shape], moves, [-5, 2**31 - 1], logs)
    assert_allclose(total, [0, 3 * np.log(2)])
    with pytest.raises(RuntimeError, match="does not fit"):
        call(library.SUMS, [(2,), logs.shape], moves[:1], [1, 1], logs)
