"""A `jit` for the library's own entry points, whose compiled code does not pile up.

JAX keeps thousands of programs for each function, each with megabytes of memory and dozens of
memory maps, and a process has only so many of those. So once these functions have been traced
`_MOST_KEPT` times between them, all their code is dropped. What is still in use is compiled again.
The user's own jitted functions are not touched.
"""

import functools
import itertools
from collections.abc import Callable
from typing import Any, TypeVar, cast

import jax

F = TypeVar("F", bound=Callable[..., Any])

_MOST_KEPT = 64

_functions: list[Any] = []
_traces = itertools.count(1)


def compiled(*static: int) -> Callable[[F], F]:
    """Decorates a function at the top of a module. `static` has the places of static arguments."""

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
