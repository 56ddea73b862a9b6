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


def quick_jit(f: Callable[..., Any], **settings: Any) -> Callable[..., Any]:
    """`jax.jit(f, **settings)`, with a quicker compiler wherever it is the outermost.

    Its scatters may run slower. A call with `optimized=False` compiles in a third of that time
    again, and runs several times slower. It is for little work that is done once.
    """
    nested = jax.jit(f, **settings)

    @functools.cache
    def outermost(optimized: bool) -> Callable[..., Any]:
        return jax.jit(f, compiler_options=_options(optimized), **settings)

    @functools.wraps(f)
    def call(*arguments: Any, optimized: bool = True) -> Any:
        # A new array is traced within `jit`, even where no argument is.
        if hardware() is not CPU or is_traced((arguments, jax.device_put(0))):
            return nested(*arguments)
        return outermost(optimized)(*arguments)

    return call


def _options(optimized: bool) -> dict[str, Any]:
    """Without those that the user has set."""
    options: dict[str, Any] = {} if optimized else {"xla_backend_optimization_level": 0}
    if jax.__version__.startswith("0.10."):
        # XLA's older code generator takes half the time.
        options["xla_cpu_use_fusion_emitters"] = False
    return {name: x for name, x in options.items() if name not in os.environ.get("XLA_FLAGS", "")}
