"""All marginals of ten networks, beside pyAgrum, pgmpy and a plain vmapped elimination."""

import logging
import pathlib
import statistics
import subprocess
import sys
import tempfile
import warnings
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import networks
import numpy as np
from measuring import figure, machine, once, publish, table, timed
from numpy.testing import assert_allclose
from plain_elimination import plain_marginals

import pgm_jax as pgm
from pgm_jax import interop

PLAIN_VARIABLES = 500
"""The plain elimination takes minutes to compile past this size."""

marginals = jax.jit(lambda model, rows: pgm.infer(model, rows).probs())


class Result(NamedTuple):
    """Times are seconds a row, but for `first` and `command`."""

    name: str
    first: float
    command: float
    ours: float
    agrum: float
    pgmpy: float
    plain: float | None
    cost: int


def measure(path: pathlib.Path, name: str) -> Result:
    loading, model = once(lambda: pgm.load(path))
    rows = networks.with_gaps(networks.complete_rows(model, name))
    on_device = jnp.asarray(rows)
    ours = timed(lambda: marginals(model, on_device), seconds=1)
    found, cost = np.asarray(ours.answer), pgm.plan(model, on_device).cost

    def by_agrum(engine: Any, row: np.ndarray) -> np.ndarray:
        engine.setEvidence(networks.findings(model, row))
        engine.makeInference()
        return np.concatenate([engine.posterior(v.name).toarray() for v in model.variables])

    agrum, expected = networks.with_agrum(networks.agrum_network(path), by_agrum, rows, 1.5)
    assert_allclose(found[1 : 1 + len(expected)], expected, atol=1e-4)
    plain = None
    if len(model.variables) <= PLAIN_VARIABLES:
        few = on_device[: max(len(rows) // 16, 4)]
        baseline = plain_marginals(model)
        timing = timed(lambda: baseline(few), seconds=0.3)
        assert_allclose(found[: len(few)], timing.answer, atol=1e-3)
        plain = timing.warm / len(few)
    pgmpy = by_pgmpy(model, rows, found)
    first, warm = loading + ours.first, ours.warm / len(rows)
    return Result(name, first, command(path), warm, agrum, pgmpy, plain, cost)


def by_pgmpy(model: Any, rows: np.ndarray, found: np.ndarray) -> float:
    """pgmpy answers one variable a query, so the time of a sample of queries is scaled up."""
    from pgmpy.inference import VariableElimination

    engine, variables = VariableElimination(interop.to_pgmpy(model)), model.variables
    starts = np.cumsum([0, *(variable.cardinality for variable in variables)])

    def query(cell: np.ndarray) -> None:
        row, column = cell
        seen = networks.findings(model, rows[row]).items()
        labels = {name: model.variable(name).states[state] for name, state in seen}
        answer = engine.query([variables[column].name], labels, show_progress=False)
        assert_allclose(found[row, starts[column] : starts[column + 1]], answer.values, atol=1e-4)

    cells = np.random.default_rng(0).permutation(np.argwhere(rows[:100] < 0))
    return networks.one_at_a_time(query, cells, 1)[0] * (rows < 0).sum(1).mean()


def machine_rates() -> tuple[float, float]:
    """Multiply-adds a second in a large matrix product, and bytes a second in a large update."""
    square, long = jnp.ones((2048, 2048)), [jnp.ones(2**26)]
    product = jax.jit(lambda x: jnp.matmul(x, x, precision="highest"))
    update = jax.jit(lambda x: x + 1, donate_argnums=0)
    moving = timed(lambda: long.append(update(long.pop())) or long).warm
    return 2048**3 / timed(lambda: product(square)).warm, 2 * long[0].nbytes / moving


def on_alarm(path: pathlib.Path, agrum: float) -> list[list[object]]:
    model = pgm.load(path)
    rows = jnp.asarray(networks.with_gaps(networks.complete_rows(model, "alarm")))
    more, row = jnp.tile(rows, (10, 1)), rows[0]
    single = timed(lambda: marginals(model, row)).warm

    def loss(model: Any, rows: jax.Array) -> jax.Array:
        return pgm.log_prob(model, rows).mean()

    def cost(f: Any, rows: jax.Array) -> np.ndarray:
        compiled = jax.jit(f).lower(model, rows).compile()
        seconds = timed(lambda: compiled(model, rows)).warm
        return np.array([seconds, compiled.memory_analysis().temp_size_in_bytes])

    both = cost(jax.value_and_grad(loss), rows)
    growth = cost(marginals, more) / cost(marginals, rows)
    gradient_growth = cost(jax.value_and_grad(loss), more) / both
    return [
        [
            f"One warm jitted row ({figure(single * 1e6)} µs): times as fast as pyAgrum",
            agrum / single,
        ],
        [
            "`value_and_grad` of the log-likelihood, over the value alone",
            both[0] / cost(loss, rows)[0],
        ],
        ["Ten times the rows, marginals: time", growth[0]],
        ["Ten times the rows, marginals: working memory", growth[1]],
        ["Ten times the rows, `value_and_grad`: time", gradient_growth[0]],
        ["Ten times the rows, `value_and_grad`: working memory", gradient_growth[1]],
    ]


def long_tree(count: int, fan_out: int) -> list[object]:
    """The seconds to load, plan and answer a tree of noisy copies whose root is observed."""
    xs, sticky = [pgm.Discrete(f"x{n}", 2) for n in range(count)], [[0.9, 0.1], [0.1, 0.9]]
    steps = [pgm.Table(xs[n], [xs[(n - 1) // fan_out]], probs=sticky) for n in range(1, count)]
    with tempfile.TemporaryDirectory() as folder:
        path = pathlib.Path(folder, "tree.bif")
        pgm.save(pgm.BayesianNetwork([pgm.Table(xs[0]), *steps]), path)
        loading, model = once(lambda: pgm.load(path))
    row = np.r_[0, np.full(count - 1, -1)]
    timing = timed(lambda: marginals(model, row), seconds=0)
    assert_allclose(timing.answer[2], 0.9, atol=1e-4)
    return ["Chain" if fan_out == 1 else "Tree", f"{count:,}", loading, timing.first, timing.warm]


def command(path: pathlib.Path) -> float:
    """The seconds of `pgm-jax query` in a new process."""
    words = [pathlib.Path(sys.executable).with_name("pgm-jax"), "query", path]
    return once(lambda: subprocess.run(words, check=True, capture_output=True).returncode)[0]


def page(results: list[Result], alarm: list[list[object]]) -> str:
    ratios = [[r.agrum / r.ours, r.pgmpy / r.ours, r.plain and r.plain / r.ours] for r in results]
    means = [statistics.geometric_mean(filter(None, c)) for c in zip(*ratios, strict=True)]
    speeds = [
        [r.name, r.first, r.command, r.ours * 1e6, r.agrum * 1e6, *(x or "not run" for x in own)]
        for r, own in zip(results, ratios, strict=True)
    ]
    header = ["Network", "First answer, s", "Command, s", "µs a row", "pyAgrum, µs a row"]
    header += ["Times pyAgrum", "Times pgmpy", "Times plain JAX"]
    rates = [[r.name, f"{r.cost:,}", r.cost / r.ours / 1e9] for r in results]
    matmul, memory = machine_rates()
    trees = [long_tree(count, fan_out) for fan_out in (1, 3) for count in (10_000, 100_000)]
    return f"""
# Exact inference: all marginals

`python benchmarks/exact.py DATA --write`, where `DATA/networks` has the bnlearn networks.
{machine("pyagrum", "pgmpy")}

The call is `jax.jit(pgm.infer)` with no options, in float32. Rows are drawn from the model, and
each cell is observed with probability 0.25. A batch has {min(networks.ROWS.values())} to
{max(networks.ROWS.values()):,} rows on a CPU, and 32 times that on an accelerator. The first answer
is loading the file, planning, compiling and running the whole batch. The command is `pgm-jax query`
with no evidence, from the start of a new process. Every peer's answers are checked against ours.

{table(header, [*speeds, ["**Geometric mean**", "", "", "", "", *means]])}

pyAgrum is one reused `LazyPropagation`, with the faster of one thread and all. pgmpy is
`VariableElimination` with a query for each hidden variable, timed on a random sample of queries.
Plain JAX is a vmapped log-space elimination in our order, with marginals by `jax.grad`. It is not
run past {PLAIN_VARIABLES} variables, where it takes minutes to compile.

## On alarm

{table(["Measure", "Ratio"], alarm)}

Working memory is what XLA holds, which is a few numbers and flags for each row. The kernel's own is
one tile for each thread, whatever the rows.

## Long chains and trees

All marginals of one row, from a BIF file of binary variables. In the tree each has three children.

{table(["Shape", "Variables", "Loading, s", "First call, s", "Warm, s"], trees)}

## Distance to the machine's limits

A large matrix product runs at {figure(matmul / 1e9)} billion multiply-adds a second here, and a
large array is read and written at {figure(memory / 1e9)} GB/s. The kernel gathers the operands of
each term, so it stays well below a matrix product. Small networks are bound by its loops, and by
reading and writing rows. A tile of barley takes 186 MB, so that network is bound by memory. Most
tiles of munin2 underflow in floats and run in doubles.

{table(["Network", "Planned multiply-adds a row", "Billions a second"], rates)}
"""


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    warnings.simplefilter("ignore")
    options, measured = networks.arguments(__doc__), []
    for network in options.names:
        measured.append(measure(options.data / "networks" / f"{network}.bif.gz", network))
        print(measured[-1], flush=True)
    agrum_on_alarm = next((r.agrum for r in measured if r.name == "alarm"), None)
    details = (
        on_alarm(options.data / "networks/alarm.bif.gz", agrum_on_alarm) if agrum_on_alarm else []
    )
    publish("exact", page(measured, details))
