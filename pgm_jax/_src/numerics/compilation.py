"""Compiling sooner, for programs whose first call is mostly spent in the compiler.

On a CPU, XLA takes some 20 ms for each fused operation however small, and fitting has hundreds
that touch only the parameters. Its options can cut that, but only for an outermost `jit`.
"""

import functools
import os
from collections.abc import Callable
from typing import Any

import jax

from pgm_jax._src.numerics.arrays import is_traced
from pgm_jax._src.numerics.device import hardware
from pgm_jax._src.structure.hardware import CPU


class QuickJit:
    """`jax.jit(f, **settings)`, with a quicker compiler wherever it is the outermost.

    A call with `optimized=False` compiles in a third of that time again, and runs several times
    slower. It is for little work that is done once.
    """

    def __init__(self, f: Callable[..., Any], **settings: Any) -> None:
        self._nested = jax.jit(f, **settings)
        self._outermost = functools.cache(
            lambda optimized: jax.jit(f, compiler_options=_options(optimized), **settings)
        )

    def __call__(self, *arguments: Any, optimized: bool = True) -> Any:
        # A new array is traced within `jit`, even where no argument is.
        if hardware() is not CPU or is_traced((arguments, jax.device_put(0))):
            return self._nested(*arguments)
        return self._outermost(optimized)(*arguments)

    def lower(self, *arguments: Any) -> Any:
        """As `jax.jit(f).lower`."""
        return self._nested.lower(*arguments)


def _options(optimized: bool) -> dict[str, Any]:
    """Without those that the user has set."""
    options: dict[str, Any] = {} if optimized else {"xla_backend_optimization_level": 0}
    if jax.__version__.startswith("0.10."):
        # XLA's older code generator takes half the time, for code that is as fast.
        options["xla_cpu_use_fusion_emitters"] = False
    return {name: x for name, x in options.items() if name not in os.environ.get("XLA_FLAGS", "")}
