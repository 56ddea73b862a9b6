"""Two kinds of `jit`: one whose code does not pile up, and one that compiles sooner."""

import functools
import itertools
import os
from collections.abc import Callable
from typing import Any, TypeVar, cast

import jax

from pgm_jax._src.numerics.arrays import is_eager
from pgm_jax._src.numerics.device import hardware
from pgm_jax._src.structure.hardware import CPU

F = TypeVar("F", bound=Callable[..., Any])

_MOST_KEPT = 64

_functions: list[Any] = []
_traces = itertools.count(1)


def compiled(*static: int) -> Callable[[F], F]:
    """`jit` for a function at the top of a module. `static` has the places of static arguments.

    JAX keeps thousands of programs for each function, each with megabytes of memory and dozens of
    memory maps, and a process has only so many of those. So once these functions have been traced
    `_MOST_KEPT` times between them, all their code is dropped. What is still in use is compiled
    again. The user's own jitted functions are not touched.
    """

    def decorate(f: F) -> F:
        @functools.wraps(f)
        def traced(*arguments: Any, **keywords: Any) -> Any:
            if next(_traces) % _MOST_KEPT == 0:
                for function in _functions:
                    function.clear_cache()
            return f(*arguments, **keywords)

        _functions.append(jax.jit(traced, static_argnums=static))
        return cast(F, _functions[-1])

    return decorate


def quick_jit(f: Callable[..., Any], **settings: Any) -> Callable[..., Any]:
    """`jax.jit(f, **settings)`, with a quicker compiler wherever it is the outermost.

    On a CPU, XLA takes some 20 ms for each fused operation however small, and fitting has hundreds
    that touch only the parameters. Its options can cut that, but only for an outermost `jit`.

    Its scatters may run slower. A call with `optimized=False` compiles in a third of that time
    again, and runs several times slower. It is for little work that is done once.
    """
    nested = jax.jit(f, **settings)

    @functools.cache
    def outermost(optimized: bool) -> Callable[..., Any]:
        return jax.jit(f, compiler_options=_options(optimized), **settings)

    @functools.wraps(f)
    def call(*arguments: Any, optimized: bool = True) -> Any:
        if hardware() is not CPU or not is_eager():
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
