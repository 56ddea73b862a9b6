"""From the `prior=` and `frozen=` of a fit to arrays laid out as the parameters are."""

from collections.abc import Mapping, Sequence
from typing import Any, final

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from pgm_jax._src.data.variables import Names, name_of, names_of
from pgm_jax._src.learning.naming import Parts, parts_called
from pgm_jax._src.learning.networks import templates_of
from pgm_jax._src.learning.prior_forms import check_general, check_named, suits, table_prior
from pgm_jax._src.model.bayesian_network import Network
from pgm_jax._src.model.markov_network import MarkovNetwork
from pgm_jax._src.numerics.arrays import concrete
from pgm_jax._src.numerics.gaussian.priors import Ridge


@final
class Treatment(eqx.Module):
    """Distributions of one group that are fitted alike. `priors` has a leading axis over them."""

    group: int = eqx.field(static=True)
    owners: tuple[int, ...] = eqx.field(static=True)
    frozen_parts: tuple[str, ...] = eqx.field(static=True)
    closed_form: bool = eqx.field(static=True)
    priors: Any


@final
class Rules(eqx.Module):
    """The prior on one network's parameters, and which of them are frozen.

    Attributes:
        pseudocounts: Added to the count of each entry of a Bayesian network's tables.
        penalties: The ridge on each entry of a Markov network's.
        treatments: These cover the other distributions, but for those that are wholly frozen.
        frozen_others: What is frozen of those, as the network's `_mask` takes it.
    """

    pseudocounts: Float[Array, " entries"] | None
    penalties: Float[Array, " entries"] | None
    frozen_entries: Bool[Array | np.ndarray, " entries"]
    treatments: tuple[Treatment, ...]
    frozen_others: tuple[str, ...] = eqx.field(static=True)


def rules_for(
    networks: Sequence[Network], prior: Any, frozen: Names, *, mode: bool = True
) -> tuple[Rules, ...]:
    """Check every name, and apply it in each network that has it.

    Without `mode`, the pseudocounts are the concentrations of the Dirichlet priors themselves.
    """
    held = [parts_called(networks, name, "frozen") for name in names_of(frozen)]
    named, general = [], None
    if isinstance(prior, Mapping):
        given = {name_of(name): own for name, own in prior.items() if own is not None}
        named = [(name, own, parts_called(networks, name, "prior")) for name, own in given.items()]
    elif prior is not None:
        general = check_general(prior, undirected=isinstance(networks[0], MarkovNetwork))
    return tuple(
        _rules(network, general, [(*n[:2], n[2][i]) for n in named], [h[i] for h in held], mode)
        for i, network in enumerate(networks)
    )


Named = Sequence[tuple[str, Any, Parts]]


def _rules(network: Network, general: Any, named: Named, held: list[Parts], mode: bool) -> Rules:
    layout, groups = network.structure.layout, network.structure.groups
    entries, frozen = np.zeros(layout.size, bool), {}
    for parts in held:
        for number in parts.tables:
            entries[layout.place(number)] = True
        for owner in parts.owners:
            frozen.setdefault(owner, set()).add(parts.part)
    amounts = _entry_amounts(network, general, named, mode)
    amounts = None if amounts is None else amounts * (layout.support & ~entries)
    masked = [
        ".".join(filter(None, [groups[group].owner_names[owner], part]))
        for (group, owner), parts in frozen.items()
        for part in parts
    ]
    pair = (None, amounts) if isinstance(network, MarkovNetwork) else (amounts, None)
    return Rules(
        *pair, entries, _treatments(network, general, named, frozen), tuple(sorted(masked))
    )


def _entry_amounts(network: Network, general: Any, named: Named, mode: bool) -> Any:
    """The pseudocount or the penalty of each entry, if the prior concerns any."""
    layout, undirected = network.structure.layout, isinstance(network, MarkovNetwork)
    if isinstance(general, Ridge):
        return general.strength if undirected else None
    if general is not None:
        sizes = np.array([layout.sizes[number] for number in layout.owners], int)
        return general._each(np.repeat(sizes, sizes))
    given = {}
    for name, prior, parts in named:
        for number in parts.tables:
            own = table_prior(name, layout.scopes[number], prior, undirected=undirected, mode=mode)
            given[layout.offsets[number]] = (
                _arrays([own]).broadcast_to(own, layout.shapes[number]).ravel()
            )
    if not given:
        return None
    pieces = [given.get(layout.offsets[n], np.zeros(layout.sizes[n])) for n in layout.owners]
    return _arrays(given.values()).concatenate(pieces)


def _treatments(
    network: Network, general: Any, named: Named, frozen: Mapping[tuple[int, int], set[str]]
) -> tuple[Treatment, ...]:
    groups = network.structure.groups
    if not groups:
        return ()
    templates, priors = templates_of(network), {}
    for name, prior, parts in named:
        for group, owner in parts.owners:
            priors[group, owner] = check_named(name, templates[group], prior)
    alike: dict[Any, dict[int, Any]] = {}
    for group, template in enumerate(templates):
        default = general if general is not None and suits(template, general) else None
        for owner in range(len(groups[group].owner_names)):
            parts = tuple(sorted(frozen.get((group, owner), ())))
            if "" not in parts:
                prior = priors.get((group, owner), default)
                leaves, tree = jax.tree.flatten(prior)
                kind = (group, parts, tree, *map(np.shape, leaves))
                alike.setdefault(kind, {})[owner] = prior
    return tuple(
        Treatment(
            group,
            tuple(members),
            parts,
            templates[group]._closed_form,
            jax.tree.map(lambda *leaves: _arrays(leaves).stack(leaves), *members.values()),
        )
        for (group, parts, *_), members in alike.items()
    )


def _arrays(values: Any) -> Any:
    """NumPy unless something is traced, since it compiles nothing."""
    return jnp if any(concrete(value) is None for value in values) else np
