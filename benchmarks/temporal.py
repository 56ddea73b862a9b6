"""HMM and Kalman smoothing and Baum-Welch, beside dynamax and hmmlearn."""

import argparse
import pathlib
import statistics
import subprocess
import tempfile
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from hmmlearn.hmm import CategoricalHMM
from measuring import Timing, figure, machine, publish, table, timed
from statsmodels.tsa.statespace.kalman_smoother import KalmanSmoother

import pgm_jax as pgm

HMM_SHAPES = [(1, 100_000, 8), (256, 1000, 8), (64, 1000, 64)]
KALMAN_SHAPES = [(1, 10_000), (256, 1000)]
LENGTHS = [100_000, 1_000_000]
SYMBOLS, EM_STEPS = 16, 10

Case = dict[str, np.ndarray]


def hmm_case(sequences: int, steps: int, states: int) -> Case:
    random = np.random.default_rng(0)
    return {
        "transition": (random.dirichlet(np.ones(states), states) + np.eye(states)) / 2,
        "emission": random.dirichlet(np.ones(SYMBOLS), states),
        "y": random.integers(SYMBOLS, size=(sequences, steps), dtype=np.int32),
    }


def kalman_case(sequences: int, steps: int) -> Case:
    return {
        "transition": 0.95 * np.eye(4) + 0.1 * np.eye(4, k=2),
        "emission": np.eye(2, 4),
        "transition_cov": 0.1 * np.eye(4),
        "y": np.random.default_rng(0).standard_normal((sequences, steps, 2), np.float32),
    }


def prepared(case: Case) -> tuple[pgm.DynamicNetwork, jax.Array]:
    """Our model of a case, and its observations. One sequence has no batch axis."""
    given = {name: array for name, array in case.items() if name != "y"}
    build = pgm.models.linear_dynamical_system if "transition_cov" in case else pgm.models.hmm
    return build(**given), jnp.asarray(case["y"][0] if len(case["y"]) == 1 else case["y"])


@jax.jit
def smooth(model: pgm.DynamicNetwork, y: jax.Array) -> tuple[jax.Array, ...]:
    posterior = pgm.infer(model, {"y": y})
    if y.dtype.kind == "f":
        return posterior.mean("x"), posterior.cov("x"), posterior.log_partition
    return posterior.probs("z"), posterior.log_partition


def ours(case: Case) -> Timing:
    model, y = prepared(case)
    return timed(lambda: smooth(model, y))


def dynamax(python: str, cases: list[Case]) -> tuple[list[Timing], str]:
    """Its timings, and its version and that of its JAX."""
    with tempfile.TemporaryDirectory() as folder:
        for number, case in enumerate(cases):
            np.savez(f"{folder}/{number}.npz", **case)
        script = pathlib.Path(__file__).with_name("temporal_dynamax.py")
        subprocess.run([python, script, folder], check=True)
        found = [list(np.load(f"{folder}/{n}.out.npz").values()) for n in range(len(cases))]
    ask = "from importlib.metadata import version as v; print(v('dynamax'), 'on jax', v('jax'))"
    version = subprocess.check_output([python, "-c", ask], text=True).strip()
    return [Timing(float(first), float(warm), rest) for first, warm, *rest in found], version


def hmmlearn(case: Case, steps: int = 1) -> tuple[CategoricalHMM, np.ndarray, list[int]]:
    """Its model in its faster, scaling mode, and the data as it takes them."""
    states, (sequences, length) = len(case["transition"]), case["y"].shape
    peer = CategoricalHMM(states, n_iter=steps, tol=-1, init_params="", implementation="scaling")
    peer.startprob_, peer.n_features = np.full(states, 1 / states), SYMBOLS
    peer.transmat_, peer.emissionprob_ = case["transition"], case["emission"]
    return peer, case["y"].reshape(-1, 1), [length] * sequences


def difference(found: Any, expected: Any) -> str:
    largest = np.abs(np.ravel(found) - np.ravel(expected)).max()
    assert largest < 1e-4, f"The answers differ by {largest}."
    return f"{largest:.0e}"


def shown(timing: Timing) -> str:
    return f"{figure(1e3 * timing.warm)} ({timing.first:.1f} s)"


def hmm_row(case: Case, other: Timing) -> list[Any]:
    found, (peer, y, lengths) = ours(case), hmmlearn(case)
    exact = timed(lambda: peer.score_samples(y, lengths), seconds=0.2)
    np.testing.assert_allclose(np.sum(found.answer[1], dtype=float), exact.answer[0], 1e-6)
    difference(other.answer[0], exact.answer[1])
    ratio = min(other.warm, exact.warm) / found.warm
    error = difference(found.answer[0], exact.answer[1])
    return [shown(found), shown(other), 1e3 * exact.warm, ratio, error]


def baum_welch_row(case: Case) -> list[Any]:
    def peer_fit() -> np.ndarray:
        peer, y, lengths = hmmlearn(case)
        return peer.fit(y, lengths).transmat_

    (model, y), peer = prepared(case), timed(peer_fit, seconds=0.3)
    found = timed(lambda: pgm.fit(model, {"y": y}, pgm.EM(EM_STEPS, tolerance=0)).history)
    error = difference(pgm.fit(model, {"y": y}, pgm.EM(1)).model["z"].probs, peer.answer)
    each = found._replace(warm=found.warm / EM_STEPS)
    return [shown(each), 1e3 * peer.warm, peer.warm / each.warm, error]


def kalman_row(case: Case, other: Timing) -> list[Any]:
    found = ours(case)
    np.testing.assert_allclose(found.answer[2], other.answer[2], 1e-4)
    moments = [np.concatenate([np.ravel(part) for part in t.answer[:2]]) for t in (found, other)]
    return [shown(found), shown(other), other.warm / found.warm, difference(*moments)]


@jax.jit
@jax.value_and_grad
def score(model: pgm.DynamicNetwork, y: jax.Array) -> jax.Array:
    return pgm.log_prob(model, {"y": y}).sum()


def statsmodels(case: Case, y: np.ndarray) -> Any:
    """Its smoother's results for one sequence."""
    peer = KalmanSmoother(
        *case["emission"].shape,
        design=case["emission"],
        obs_cov=np.eye(2),
        transition=case["transition"],
        selection=np.eye(4),
        state_cov=case["transition_cov"],
    )
    peer.bind(y.astype(float))
    peer.initialize_known(np.zeros(4), np.eye(4))
    return peer.smooth()


def gap_rows(case: Case) -> list[list[Any]]:
    """Smoothing and a gradient, without gaps and with each sequence's own."""
    gaps = np.random.default_rng(1).random(case["y"].shape) < 0.1
    (model, whole), y = prepared(case), jnp.where(gaps, np.nan, case["y"])
    rows, answers = [], []
    for name, work in {"Smoothing": smooth, "Gradient of `log_prob`": score}.items():
        jax.clear_caches()
        shared, own = (timed(lambda f=work, d=data: f(model, d)) for data in (whole, y))
        rows.append([name, shown(shared), 1e3 * own.warm, own.warm / shared.warm])
        answers.append(own.answer)
    (means, covs, _), (_, gradient) = answers
    exact = statsmodels(case, np.asarray(y[-1]))
    difference(means[-1], exact.smoothed_state.T)
    difference(covs[-1], exact.smoothed_state_cov.T)

    def moved(size: float) -> Case:
        return case | {"transition": case["transition"] + size}

    above, below = (
        sum(statsmodels(moved(h), row).llf for row in np.asarray(y)) for h in (1e-6, -1e-6)
    )
    change = jax.tree.map(jnp.subtract, prepared(moved(1))[0], model)
    slope = sum(map(np.vdot, jax.tree.leaves(gradient), jax.tree.leaves(change)))
    np.testing.assert_allclose(slope, (above - below) / 2e-6, 1e-4)
    return rows


def length_row(case: Case) -> list[Any]:
    (model, y), steps = prepared(case), case["y"].shape[1]
    compiled = smooth.lower(model, y).compile()
    memory = compiled.memory_analysis()
    size = memory.temp_size_in_bytes + memory.output_size_in_bytes
    seconds = timed(lambda: compiled(model, y), seconds=0.3).warm
    return [f"{steps:,}", seconds, 1e6 * seconds / steps, size / 1e6, size / steps]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--dynamax", required=True, help="a Python that has dynamax")
    parser.add_argument("--write", action="store_true", help="write the page")
    hmms = {shape: hmm_case(*shape) for shape in HMM_SHAPES}
    kalmans = {shape: kalman_case(*shape) for shape in KALMAN_SHAPES}
    timings, version = dynamax(parser.parse_args().dynamax, [*hmms.values(), *kalmans.values()])
    other = dict(zip([*hmms, *kalmans], timings, strict=True))
    smoothing = [[str(shape), *hmm_row(case, other[shape])] for shape, case in hmms.items()]
    fitting = [[str(shape), *baum_welch_row(case)] for shape, case in hmms.items() if shape[0] > 1]
    tracking = [[str(shape), *kalman_row(case, other[shape])] for shape, case in kalmans.items()]
    gapped = gap_rows(kalmans[KALMAN_SHAPES[-1]])
    growth = [["HMM, 8 states", *length_row(hmm_case(1, n, 8))] for n in LENGTHS]
    growth += [["Kalman, 4 states", *length_row(kalman_case(1, n))] for n in LENGTHS]
    overall = statistics.geometric_mean(row[4] for row in smoothing)
    shape, speed = "Sequences, steps, states", ["Speed-up", "Largest difference"]
    publish(
        "temporal",
        f"""
# Sequences

{machine("hmmlearn")}
The other peer is dynamax {version}.
It needs TensorFlow Probability, so it runs in its own environment:

```sh
python -m venv ../dynamax && ../dynamax/bin/pip install dynamax
python benchmarks/temporal.py --dynamax ../dynamax/bin/python --write
```

Times are medians of warm calls in milliseconds, with the first call, which compiles, in brackets.
pgm_jax and dynamax run in float32 under `jit`, which returns only the answers compared. hmmlearn
runs in float64, in its faster `"scaling"` mode.

## HMM smoothing

From {SYMBOLS} observed symbols to each step's posterior and the log-likelihood. The speed-up is
over the faster peer, with a geometric mean of {overall:.2f}. The difference is from hmmlearn.

{table([shape, "pgm_jax", "dynamax", "hmmlearn", *speed], smoothing)}

## Baum-Welch

The time of an iteration. Ours is a whole call of `fit` with {EM_STEPS} iterations, which also
scores the final model, divided by {EM_STEPS}. The difference is in the transitions after one.

{table([shape, "pgm_jax", "hmmlearn", *speed], fitting)}

## Kalman smoothing

4 states and 2 observations, to each step's mean and covariance and the log-likelihood.

{table(["Sequences, steps", "pgm_jax", "dynamax", *speed], tracking)}

With a tenth of the coordinates missing at random, the sequences of {KALMAN_SHAPES[-1]} no longer
share their covariances. One program serves both cases. The moments agree with statsmodels to 1e-4,
and the gradient with its finite difference.

{table(["Work", "No gaps", "Different gaps", "Ratio"], gapped)}

## Long sequences

Smoothing one sequence. Memory is the compiled program's working space and results.

{table(["Model", "Steps", "Seconds", "µs a step", "MB", "Bytes a step"], growth)}
""",
    )


if __name__ == "__main__":
    main()
