"""The fits whose checkpoints, in format 1, lie in this folder.

Commit 0d9c989 wrote them by running this file. Each `NAME.state` is after `TAKEN` steps, and
`histories.json` has the history of that commit's unbroken fit of `STEPS` steps.
"""

import json
import pathlib

import jax
import numpy as np
import optax

import pgm_jax as pgm

TAKEN, STEPS = 6, 12
A, B, C = (pgm.Discrete(name, 3) for name in "abc")


def network(parent=A):
    return pgm.BayesianNetwork([pgm.Table(A), pgm.Table(C), pgm.Table(B, [parent])])


def rows(gaps=False, seed=0):
    random = np.random.RandomState(seed)
    a, c = random.choice(3, (2, 60), p=[0.5, 0.3, 0.2])
    b = np.where(random.rand(60) < 0.6, a, random.choice(3, 60))
    return {"a": np.where(gaps & (random.rand(60) < 0.7), -1, a), "b": b, "c": c}


def with_zeros(gaps):
    """A start that holds counted zeros, and data that does not meet them."""
    data = rows()
    data["b"] = np.where((data["a"] == 0) & (data["b"] == 2), 1, data["b"])
    start = pgm.fit(network(), data, weights=1 + np.arange(60) % 7).model
    return {"model": start, "data": data | {"a": rows(gaps)["a"]}}


def two_groups():
    z, x = pgm.Discrete("z", 2), pgm.Real("x")
    model = pgm.BayesianNetwork([pgm.Table(z), pgm.LinearGaussian(x, [z])])
    return {"model": model, "data": {"x": np.random.RandomState(0).randn(60) + [0, 2.5] * 30}}


def ragged():
    """Sequences that were padded then, and are so unequal that they are now held end to end."""
    random = np.random.RandomState(0)
    sequences = [random.choice(2, 2100).tolist(), *random.choice(2, (2100, 2)).tolist()]
    model = pgm.models.hmm([[0.9, 0.1], [0.2, 0.8]], [[0.7, 0.3], [0.1, 0.9]])
    return {"model": model, "data": {"y": sequences}}


def arguments(name, steps):
    """Those of `pgm.fit`."""
    plain = pgm.EM(steps, tolerance=0)
    adam = pgm.Gradient(optax.adam(0.05), steps=steps, batch_size=16)
    lbfgs = pgm.Gradient(steps=steps, tolerance=0)
    return {"model": network(), "data": rows()} | {
        "em": lambda: {"data": rows(gaps=True), "method": plain, "prior": pgm.Pseudocount(0.5)},
        "em_default": lambda: {"data": rows(gaps=True), "method": pgm.EM(steps)},
        "em_zeros": lambda: with_zeros(gaps=True) | {"method": plain},
        "em_restarts": lambda: two_groups() | {"method": pgm.EM(steps, tolerance=0, restarts=3)},
        "em_ragged": lambda: ragged() | {"method": plain},
        "lbfgs": lambda: {"method": lbfgs},
        "lbfgs_zeros": lambda: with_zeros(gaps=False) | {"method": lbfgs},
        "lbfgs_gaussian": lambda: two_groups() | {"method": lbfgs},
        "adam": lambda: {"method": adam, "key": jax.random.key(3)},
    }[name]()


if __name__ == "__main__":
    folder, histories = pathlib.Path(__file__).parent, {}
    names = "em em_default em_zeros em_restarts lbfgs lbfgs_zeros lbfgs_gaussian adam"
    names += " em_ragged"
    for name in names.split():
        pgm.fit(**arguments(name, TAKEN), checkpoint=folder / f"{name}.state")
        histories[name] = pgm.fit(**arguments(name, STEPS)).history.tolist()
    (folder / "histories.json").write_text(json.dumps(histories) + "\n")
