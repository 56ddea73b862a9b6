"""Errors and warnings, in the words of the command line. Nothing here loads JAX."""

import re
import sys

from pgm_jax._src.cli.solver_names import SOLVERS
from pgm_jax._src.messages import printable

_METHODS = {"ClosedForm": "closed-form", "EM": "em", "Gradient": "gradient"}
_KEYWORD = re.compile(r"\b(encoding|decimal|format)='([^']*)'")
_SOLVER = re.compile(r"\b(?:solver=)?(?:pgm\.)?([A-Z]\w+)\(\)")


def report(kind: str, message: str) -> None:
    """One line on standard error. Advice about a keyword becomes advice about its option."""
    line = _KEYWORD.sub(r"--\1 \2", message)
    flags = {kind: f"--solver {name}" for name, (kind, *_) in SOLVERS.items()}
    flags |= {kind: f"--method {name}" for kind, name in _METHODS.items()}
    line = _SOLVER.sub(lambda match: flags.get(match[1], match[0]), line)
    line = line.replace("own encoding.", "own encoding: --model-encoding and --data-encoding.")
    line = printable(line.replace("\n", " "))
    print(f"pgm-jax: {kind}: {line}", file=sys.stderr)
