"""Answering a packed batch of sequences one group at a time, and joining the answers."""

import dataclasses
import functools
import re
from collections.abc import Callable, Sequence
from typing import Any, final

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from pgm_jax._src.data.evidence import Evidence
from pgm_jax._src.data.ragged import Lengths, Packing
from pgm_jax._src.data.variables import Variable
from pgm_jax._src.inference.results import Belief, Mode, Posterior
from pgm_jax._src.inference.solver import Key
from pgm_jax._src.numerics.arrays import concrete


def ask_by_group(
    ask: Callable[[Evidence, Key, Any], Any], evidence: Evidence, key: Key, rows: Any
) -> Any:
    """`ask(evidence, key, rows)` for packed evidence. `rows` has an entry for each sequence."""
    packing, lengths, answers = evidence._packing, evidence._lengths, []
    assert packing is not None
    assert lengths is not None
    for number, (members, group) in enumerate(evidence._groups()):
        own_key = None if key is None else jax.random.fold_in(key, number)
        try:
            answers.append(ask(group, own_key, jax.tree.map(lambda a, own=members: a[own], rows)))
        except ValueError as error:
            if error.args and (numbers := concrete(members)) is not None:
                error.args = (_renumbered(str(error.args[0]), numbers), *error.args[1:])
            raise
    if isinstance(answers[0], Posterior):
        return _posterior(packing, lengths, answers)
    if isinstance(answers[0], Mode):
        return _mode(packing, lengths, answers)
    return _in_order(packing, lengths, answers)


@final
class RaggedBelief(Belief):
    """The beliefs of the groups. An array of answers is padded only when it is asked for."""

    packing: Packing = eqx.field(static=True)
    all_lengths: Lengths
    groups: tuple[Belief, ...]

    @property
    def variables(self) -> tuple[Variable, ...]:
        return self.groups[0].variables

    @property
    def lengths(self) -> Array:
        return self.all_lengths

    def probs(self, names: tuple[str, ...]) -> Array:
        return self._padded(lambda group: group.probs(names))

    def log_probs(self, names: tuple[str, ...]) -> Array:
        return self._padded(lambda group: group.log_probs(names), -np.inf)

    def mean(self, name: str) -> Array:
        return self._padded(lambda group: group.mean(name))

    def cov(self, name: str, *others: str) -> Array:
        return self._padded(lambda group: group.cov(name, *others))

    def expectation(self, f: Callable[..., Any], names: tuple[str, ...]) -> Any:
        return self._padded(lambda group: group.expectation(f, names))

    def without_padding(self, ask: Callable[[Belief], Any]) -> Any:
        members = np.concatenate(self.packing.members(self.lengths))
        order = np.argsort(members.repeat(np.asarray(self.lengths)[members]), kind="stable")
        answers = [group.without_padding(ask) for group in self.groups]
        return jax.tree.map(lambda *parts: np.concatenate(parts)[order], *answers)

    def _padded(self, ask: Callable[[Belief], Any], blank: float = 0.0) -> Any:
        def joined(*parts: Array) -> Array:
            self.packing.check_padding(parts[0].dtype.itemsize * int(np.prod(parts[0].shape[2:])))
            return _padded(self.packing, self.lengths, parts, blank)

        return jax.tree.map(joined, *map(ask, self.groups))


def _renumbered(message: str, members: np.ndarray) -> str:
    """A solver counts the sequences of its group, and the user those of the whole batch."""
    return re.sub(r"(?<=of sequence )\d+", lambda found: str(members[int(found[0])]), message)


def _posterior(packing: Packing, lengths: Lengths, groups: Sequence[Any]) -> Posterior:
    log_partition, ok, state = _in_order(
        packing, lengths, [(group.log_partition, group.ok, group.state) for group in groups]
    )
    predicted = [group.predicted for group in groups]
    sizes = [group.effective_sample_size for group in groups]
    return Posterior(
        RaggedBelief(packing, lengths, tuple(group._belief for group in groups)),
        log_partition,
        ok,
        state,
        None if predicted[0] is None else _posterior(packing, lengths, predicted),
        None if sizes[0] is None else _padded(packing, lengths, sizes, 0.0),
    )


@functools.partial(jax.jit, static_argnums=0)
def _mode(packing: Packing, lengths: Lengths, groups: Sequence[Mode]) -> Mode:
    score, ok = _in_order(packing, lengths, [(group.log_score, group.ok) for group in groups])
    values = [dataclasses.replace(group.assignment, _ok=None, _lengths=None) for group in groups]
    steps = jax.tree.map(lambda *parts: packing.packed(parts, lengths), *values)
    return Mode(dataclasses.replace(steps, _ok=ok, _lengths=lengths, _packing=packing), score, ok)


@functools.partial(jax.jit, static_argnums=0)
def _in_order(packing: Packing, lengths: Lengths, groups: Sequence[Any]) -> Any:
    return jax.tree.map(lambda *parts: packing.in_order(parts, lengths), *groups)


@functools.partial(jax.jit, static_argnums=(0, 3))
def _padded(packing: Packing, lengths: Lengths, parts: Sequence[Array], blank: float) -> Array:
    return packing.padded(parts, jnp.asarray(lengths), blank)
