"""Variable elimination within a pair of slices, in log space."""

import functools
import math
from collections.abc import Collection, Sequence
from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array

from pgm_jax._src.cache import cached
from pgm_jax._src.lowering.sequences.chain import Term
from pgm_jax._src.numerics.einsum import align
from pgm_jax._src.numerics.semiring import logsumexp
from pgm_jax._src.structure.orders import find_order

_BATCH = None
"""The label of the last axis."""

Scopes = tuple[tuple[str, ...], ...]


class Bucket(NamedTuple):
    """A variable, and the terms that mentioned it when its turn came."""

    name: str
    terms: list[Term]


def eliminate(
    terms: Sequence[Term], keep: tuple[str, ...], maximized: Collection[str] = ()
) -> tuple[Array, list[Bucket]]:
    """Multiply the terms, sum out all but `keep` and `maximized`, and then maximise the latter.

    The result has the axes `(*keep, batch)`, of size 1 where no term has one.
    """
    buckets = []
    for name in order_of(terms, keep, maximized):
        inside = [term for term in terms if name in term.scope]
        scope = tuple(dict.fromkeys(n for term in inside for n in term.scope if n != name))
        joint = _product(inside, (name, *scope))
        message = Term(scope, joint.max(0) if name in maximized else logsumexp(joint, 0))
        terms = [*(term for term in terms if name not in term.scope), message]
        buckets.append(Bucket(name, inside))
    return _product(terms, keep), buckets


def order_of(
    terms: Sequence[Term], keep: tuple[str, ...], maximized: Collection[str] = ()
) -> tuple[str, ...]:
    """The order in which `eliminate` works."""
    sizes = tuple(sizes_of(terms).items())
    return _order(tuple(term.scope for term in terms), sizes, keep, frozenset(maximized))


def sizes_of(terms: Sequence[Term]) -> dict[str, int]:
    """The number of states of each variable that the terms mention."""
    sizes: dict[str, int] = {}
    for term in terms:
        for name, size in zip(term.scope[::-1], term.values.shape[-2::-1], strict=False):
            sizes[name] = max(size, sizes.get(name, 1))
    return dict(sorted(sizes.items()))


def bucket_sizes(terms: Sequence[Term], keep: tuple[str, ...]) -> list[tuple[int, int]]:
    """The variables and the entries of each product that `eliminate` forms for one sequence."""
    sizes, scopes, found = sizes_of(terms), [set(term.scope) for term in terms], []
    for name in order_of(terms, keep):
        joint = set().union(*(scope for scope in scopes if name in scope))
        scopes = [*(scope for scope in scopes if name not in scope), joint - {name}]
        found.append(joint)
    return [(len(s), math.prod(sizes.get(name, 1) for name in s)) for s in (*found, set(keep))]


def _product(terms: Sequence[Term], scope: tuple[str, ...]) -> Array:
    aligned = [align(term.values, (*term.scope, _BATCH), (*scope, _BATCH)) for term in terms]
    return functools.reduce(jnp.add, aligned) if terms else jnp.zeros((1,) * (len(scope) + 1))


@cached
def _order(
    scopes: Scopes,
    sizes: tuple[tuple[str, int], ...],
    keep: tuple[str, ...],
    maximized: frozenset[str],
) -> tuple[str, ...]:
    names = [name for name, _ in sizes]
    numbered = [[names.index(name) for name in scope] for scope in scopes]
    stages = [
        [n for n, name in enumerate(names) if name not in keep and (name in maximized) == last]
        for last in (False, True)
    ]
    stages.append([number for number, name in enumerate(names) if name in keep])
    order = find_order(numbered, [size for _, size in sizes], trials=8, stages=stages)
    return tuple(names[number] for number in order if names[number] not in keep)
