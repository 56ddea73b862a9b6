"""Which parameters a name in `frozen=` or `prior=` stands for."""

from collections.abc import Sequence
from typing import Any, NamedTuple, NoReturn

from pgm_jax._src.cache import cached
from pgm_jax._src.data.schema import UnknownNameError
from pgm_jax._src.learning.networks import templates_of
from pgm_jax._src.messages import listed
from pgm_jax._src.model.bayesian_network import Network
from pgm_jax._src.model.markov_network import MarkovStructure

_TABLE_PARTS = ("probs", "logits", "log_values")


class Parts(NamedTuple):
    """The numbers of tables, and the (group, owner) of other CPDs. `part` is "" for the whole."""

    tables: tuple[int, ...] = ()
    owners: tuple[tuple[int, int], ...] = ()
    part: str = ""


def parts_called(networks: Sequence[Network], name: str, argument: str) -> list[Parts]:
    """What a name stands for in each network. Only `frozen` takes a part, as in `"y.weights"`."""
    found = [_lookup(network.structure).get(name, Parts()) for network in networks]
    if any(map(any, found)):
        return found
    whole, _, part = str(name).rpartition(".")
    found = [_lookup(network.structure).get(whole, Parts()) for network in networks]
    if argument != "frozen" or not any(map(any, found)):
        _refuse(networks, name, argument)
    for network, parts in zip(networks, found, strict=True):
        if parts.tables and part not in _TABLE_PARTS:
            raise UnknownNameError(f"frozen has {name!r}, but a table has no parts. Use {whole!r}.")
        for group, _ in parts.owners:
            if part not in (known := templates_of(network)[group]._parts):
                choices = listed([whole, *(f"{whole}.{own}" for own in known)])
                raise UnknownNameError(f"frozen has {name!r}, but can only have {choices}.")
    return [parts._replace(part=part) for parts in found]


@cached
def _lookup(structure: Any) -> dict[str, Parts]:
    """By child or by factor, and then by tie."""
    ties = {tie: Parts((n,)) for n, tie in enumerate(structure.layout.ties) if tie}
    names = structure.names if isinstance(structure, MarkovStructure) else structure.tables
    found = {name: Parts((number,)) for number, name in enumerate(names) if name}
    for number, group in enumerate(structure.groups):
        for name, owner in zip(group.names, group.owners, strict=True):
            found[name] = Parts((), ((number, int(owner)),))
    return found | {tie: parts for tie, parts in ties.items() if tie not in found}


def _refuse(networks: Sequence[Network], name: str, argument: str) -> NoReturn:
    known = [label for network in networks for label in _lookup(network.structure)]
    undirected = isinstance(networks[0].structure, MarkovStructure)
    raise UnknownNameError(
        f"{argument} has {name!r}, which is no part of the model that has parameters. Those are "
        f"{listed(known)}.{' A factor needs a name= or a tie=.' if undirected else ''}"
    )
