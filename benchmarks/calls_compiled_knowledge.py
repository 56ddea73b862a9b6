"""compiled-knowledge's side of calls.py, which runs this in that package's own environment.

Arguments: a folder with `model.net` and `rows.npy`. It gets `found.npz`.
"""

import importlib.metadata
import pathlib
import sys
import time
import timeit

import numpy as np
from ck.circuit_compiler import NamedCircuitCompiler
from ck.in_out.parse_net import read_network
from ck.pgm_circuit.support.compile_circuit import compile_results
from ck.pgm_compiler import NamedPGMCompiler
from ck.program import ProgramBuffer

folder = pathlib.Path(sys.argv[1])
with (folder / "model.net").open() as stream:
    model = read_network(stream)
compiled, rows = NamedPGMCompiler.VE_MIN_FILL(model), np.load(folder / "rows.npy")
states = [(column, state) for column, rv in enumerate(model.rvs) for state in range(len(rv))]
slots = [compiled.slot_map[model.rvs[column][state]] for column, state in states]

# Its `MarginalsProgram` is slower: it interprets the circuit, and normalises in Python.
top = compiled.circuit_top
indicators = [top.circuit.vars[slot] for slot in slots]
results = [*top.circuit.partial_derivatives(top, indicators, self_multiply=True), top]
buffer = ProgramBuffer(compile_results(compiled, results, True, NamedCircuitCompiler.LLVM_STACK))
encoded = np.zeros((len(rows), len(buffer.vars)))
for slot, (column, state) in zip(slots, states, strict=True):
    encoded[:, slot] = (rows[:, column] == state) | (rows[:, column] < 0)

found, start = np.empty((len(rows), len(results))), time.perf_counter()
for number, row in enumerate(encoded):
    buffer.vars[:] = row
    found[number] = buffer.compute()
marginals = found[:, :-1] / found[:, -1:]
each = (time.perf_counter() - start) / len(rows)
np.savez(
    folder / "found.npz",
    marginals=marginals,
    each=each,
    alone=min(timeit.repeat(buffer.compute, number=1000)) / 1000,
    version=importlib.metadata.version("compiled-knowledge"),
)
