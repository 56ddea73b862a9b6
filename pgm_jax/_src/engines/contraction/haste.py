"""Searching in proportion to the work: a call outside `jit` starts with a plan made in haste.

That plan follows one greedy order and ignores zeros. It is used until its rows have cost about what
the full search would, so the two together never take much over twice the better choice.
"""

import dataclasses

from pgm_jax._src.cache import cached
from pgm_jax._src.data.schema import Schema
from pgm_jax._src.engines.contraction import planning
from pgm_jax._src.engines.contraction.options import Options
from pgm_jax._src.engines.contraction.problem import ContractionProblem
from pgm_jax._src.engines.contraction.program import Program
from pgm_jax._src.engines.contraction.search import MOVES
from pgm_jax._src.structure.contraction.annealing import MOVES_A_TERM

# Times are in multiply-adds of one row in the kernel.
_MOVE = 3_000
"""One move of the annealing."""

_NODE = 50_000
"""Planning one node of a tree."""


@dataclasses.dataclass
class _Account:
    """A hasty program, and the time that its rows may still take."""

    program: Program
    left: int

    def pays_for(self, rows: int) -> bool:
        self.left -= rows * self.program.cost
        return self.left >= 0 and self.program.on_kernel


def quick_program(
    options: Options, problem: ContractionProblem, schema: Schema, rows: int
) -> Program | None:
    """The program for these rows. None if they have earned a search, or one was asked for."""
    if (options.order, options.effort, options.cache) != ("search", 1, None):
        return None
    # One program for any keys saves planning again, while running it takes less time than that.
    general = _account(options, problem.for_any_keys().unpruned(), schema)
    if rows * general.program.cost <= _NODE * len(general.program.tree.scopes):
        return general.program if general.pays_for(rows) else None
    specific = _account(options, problem.unpruned(), schema)
    return specific.program if specific.pays_for(rows) else None


@cached
def _account(options: Options, problem: ContractionProblem, schema: Schema) -> _Account:
    program = planning.unchecked_program(options._replace(order="weighted"), problem, schema)
    search = _MOVE * min(MOVES, MOVES_A_TERM * program.cost // 3)
    return _Account(program, search + _NODE * len(program.tree.scopes))
