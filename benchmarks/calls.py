"""Everything around a warm batch: cores, gradients, one row, first answers and new shapes."""

import argparse
import gc
import gzip
import os
import pathlib
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import networks
import numpy as np
from measuring import figure, machine, once, publish, table, timed
from numpy.testing import assert_allclose

import pgm_jax as pgm

DIFFERENTIATED = ["alarm", "insurance", "andes"]
MANY_MODELS = 2000

marginals = jax.jit(lambda model, rows, solver=None: pgm.infer(model, rows, solver).probs())


def batch(path: pathlib.Path, name: str) -> tuple[Any, jax.Array]:
    model = pgm.load(path / f"{name}.bif.gz")
    return model, jnp.asarray(networks.with_gaps(networks.complete_rows(model, name)))


def warm_seconds(path: pathlib.Path) -> list[float]:
    batches = (batch(path, name) for name in DIFFERENTIATED)
    return [timed(lambda own=own: marginals(*own), seconds=1.5).warm for own in batches]


def on_cores(path: pathlib.Path, count: int) -> np.ndarray:
    """`warm_seconds` in a process that may use only so many cores."""
    cores = sorted(os.sched_getaffinity(0))[:count]
    code = f"import os; os.sched_setaffinity(0, {cores}); import calls, pathlib; "
    code += f"print(*calls.warm_seconds(pathlib.Path({str(path.resolve())!r})))"
    here = pathlib.Path(__file__).parent
    return np.array(subprocess.check_output([sys.executable, "-c", code], cwd=here).split(), float)


def gradient_cells(model: Any, rows: jax.Array) -> list[object]:
    def loss(model: Any, rows: jax.Array, solver: Any) -> jax.Array:
        return jnp.square(marginals(model, rows, solver)).mean(0).sum()

    both, cells, gradients = jax.jit(jax.value_and_grad(loss)), [], []
    for solver in (pgm.VariableElimination(), pgm.VariableElimination(engine="jax")):
        value = timed(lambda solver=solver: marginals(model, rows, solver))
        timing = timed(lambda solver=solver: both(model, rows, solver))
        gradients.append(np.concatenate(jax.tree.leaves(timing.answer[1])))
        cells += [value.warm / len(rows) * 1e6, timing.warm / value.warm, timing.first]
    assert_allclose(*gradients, atol=1e-4 * abs(gradients[0]).max())
    return cells


def beside_compiled_knowledge(python: str, model: Any, rows: jax.Array) -> list[list[object]]:
    row, bare = rows[0], jax.jit(lambda model, row: row + 1)
    ours, dispatch = (timed(lambda f=f: f(model, row), seconds=1).warm for f in (marginals, bare))
    whole = timed(lambda: marginals(model, rows))
    with tempfile.TemporaryDirectory() as folder:
        pgm.save(model, f"{folder}/model.net")
        np.save(f"{folder}/rows.npy", rows[:2000])
        script = pathlib.Path(__file__).with_name("calls_compiled_knowledge.py")
        subprocess.run([python, script, folder], check=True)
        peer = np.load(f"{folder}/found.npz")
        assert_allclose(whole.answer[:2000], peer["marginals"], atol=1e-5)
        alone, each, version = float(peer["alone"]), float(peer["each"]), str(peer["version"])
    return [
        ["One jitted row, µs", ours * 1e6],
        ["A bare jitted call with the same arguments, µs", dispatch * 1e6],
        ["The row over the bare call", ours / dispatch],
        [f"One row in compiled-knowledge {version}, already encoded, µs", alone * 1e6],
        ["A row of a batch, µs", whole.warm / len(rows) * 1e6],
        ["A row of a batch in compiled-knowledge, µs", each * 1e6],
    ]


def first_answer(path: pathlib.Path, name: str) -> list[Any]:
    import pyagrum

    model = pgm.load(path / f"{name}.bif.gz")
    names, row = [v.name for v in model.variables], networks.complete_rows(model, name)[:1]
    seen = networks.findings(model, networks.with_gaps(row)[0])
    labels = {n: model.variable(n).states[state] for n, state in seen.items()}

    def by_agrum(file: str) -> np.ndarray:
        engine = pyagrum.LazyPropagation(pyagrum.loadBN(file))
        engine.setEvidence(seen)
        engine.makeInference()
        return np.concatenate([engine.posterior(n).toarray() for n in names])

    with tempfile.TemporaryDirectory() as folder:
        file = pathlib.Path(folder, "network.bif")
        file.write_bytes(gzip.decompress((path / f"{name}.bif.gz").read_bytes()))
        pgm.clear_caches()
        ours, found = once(lambda: pgm.infer(pgm.load(file), labels).probs())
        theirs, expected = once(lambda: by_agrum(str(file)))
    assert_allclose(found, expected, atol=1e-4)
    return [name, ours * 1e3, theirs * 1e3, ours / theirs]


def new_over_repeated(ask: Callable[[int], Any]) -> list[float]:
    """The milliseconds of a repeated call, and the median of twenty new ones over that."""
    repeated = timed(lambda: ask(0), seconds=0.2).warm
    new = statistics.median(once(lambda n=n: ask(n))[0] for n in range(1, 21))
    return [repeated * 1e3, new / repeated]


def new_questions(model: Any, rows: np.ndarray) -> list[list[object]]:
    def given(n: int) -> dict[str, str]:
        return {model.variables[n].name: model.variables[n].states[0]}

    asks = {
        "Batch size": lambda n: pgm.infer(model, rows[: 100 + n]).probs(),
        "Key set": lambda n: pgm.infer(model, given(n)).probs(),
        "`do`": lambda n: pgm.infer(model.do(given(n)), given(30)).probs(),
    }
    return [[name, *new_over_repeated(ask)] for name, ask in asks.items()]


def memory_rows() -> list[list[object]]:
    """Chains of many lengths and numbers of states, each asked about a batch of its own size."""
    found = []
    for number in range(1, MANY_MODELS + 1):
        xs = [pgm.Discrete(f"x{n}", 2 + number % 7) for n in range(2 + number % 41)]
        tables = [pgm.Table(x, xs[max(n - 1, 0) : n]) for n, x in enumerate(xs)]
        rows = np.full((1 + number % 97, len(xs)), -1)
        probs = pgm.infer(pgm.BayesianNetwork(tables), rows).probs("x1")
        assert_allclose(probs, 1 / xs[1].cardinality, rtol=1e-5)
        if number in (MANY_MODELS // 10, MANY_MODELS // 2, MANY_MODELS):
            gc.collect()
            pages = int(pathlib.Path("/proc/self/statm").read_text().split()[1])
            maps = pathlib.Path("/proc/self/maps").read_text().count("\n")
            found.append([f"{number:,}", pages * os.sysconf("SC_PAGE_SIZE") / 1e6, maps])
    return found


def reading_over_loading(path: pathlib.Path) -> float:
    pgm.clear_caches()
    loading, model = once(lambda: pgm.load(path / "insurance.bif.gz"))
    return once(lambda: [model[v.name].probs for v in model.variables])[0] / loading


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=pathlib.Path, help="a folder with networks/NAME.bif.gz")
    parser.add_argument("--peer", required=True, help="a Python that has compiled-knowledge")
    parser.add_argument("--write", action="store_true", help="write the page")
    path, python = parser.parse_args().data / "networks", parser.parse_args().peer
    memory = memory_rows()
    cores = on_cores(path, 1) / on_cores(path, 2)
    gradients = [[name, *gradient_cells(*batch(path, name))] for name in DIFFERENTIATED]
    alarm, rows = batch(path, "alarm")
    one_row = beside_compiled_knowledge(python, alarm, rows)
    firsts = [first_answer(path, name) for name in networks.ROWS]
    firsts.append(["**Geometric mean**", "", "", statistics.geometric_mean(r[3] for r in firsts)])
    reading = figure(reading_over_loading(path))
    new = new_questions(alarm, np.asarray(rows))
    each_engine = ["`infer`, µs a row", "Gradient over `infer`", "Its first call, s"]
    header = ["Network", *each_engine, *(f"JAX path: {cell}" for cell in each_engine)]
    page = f"""
# Around a warm batch

{machine("pyagrum")}
compiled-knowledge needs Python 3.12 or later, so it runs in its own environment:

```sh
python3.12 -m venv ../peer && ../peer/bin/pip install compiled-knowledge
python benchmarks/calls.py DATA --peer ../peer/bin/python --write
```

Batches and evidence are those of [all marginals](exact.md), and every answer is checked.

## Two cores over one

{", ".join(f"{n} {figure(r)}" for n, r in zip(DIFFERENTIATED, cores, strict=True))}.

## Gradients through posteriors

`value_and_grad` in the model of the mean square of all marginals, under `jit`.

{table(header, gradients)}

## One row of alarm

compiled-knowledge runs its `VE_MIN_FILL` circuit through LLVM, one row at a time.

{table(["Measure", "Figure"], one_row)}

## Loading and the first answer

All marginals of one row, without `jit`, from a plain BIF file, in a running process with no plans.

{table(["Network", "pgm_jax, ms", "pyAgrum, ms", "Ratio"], firsts)}

## New questions about alarm, without `jit`

{table(["What is new", "A repeated call, ms", "A new one over that"], new)}

## Many models and shapes in one process

{table(["Models so far", "Resident MB", "Memory maps"], memory)}

## Reading tables

Reading `.probs` of all 27 tables of insurance takes {reading} times as long as loading it.
"""
    publish("calls", page)


if __name__ == "__main__":
    main()
