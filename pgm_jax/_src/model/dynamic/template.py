"""The two-slice graph of a dynamic network."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from pgm_jax._src.data.schema import Schema
from pgm_jax._src.data.variables import PREVIOUS, Variable, names_of, repeated
from pgm_jax._src.messages import listed
from pgm_jax._src.model.cpd import CPD
from pgm_jax._src.static import Static
from pgm_jax._src.structure.dag import topological_order

INITIAL = ".initial"


class Rule(NamedTuple):
    """How a variable arises in one slice. `key` names its distribution in the model's network."""

    child: Variable
    parents: tuple[Variable, ...]
    key: str


class Template(Static):
    """Everything about a dynamic network's graph.

    `first` has the rules at index 0 and `later` those after it, each with parents first. `carried`
    has the variables, inputs among them, that the next slice reads.
    """

    def __init__(
        self, initial: Sequence[CPD], step: Sequence[CPD], inputs: Sequence[Variable]
    ) -> None:
        self.inputs = tuple(inputs)
        self.schema = Schema([*(cpd.child for cpd in (*initial, *step)), *inputs])
        _check_children(initial, step, inputs)
        for cpd in (*initial, *step):
            _check_parents(cpd, self.schema)
        later = {cpd.child.name: Rule(cpd.child, cpd.parents, cpd.child.name) for cpd in step}
        own = {c.child.name: Rule(c.child, c.parents, c.child.name + INITIAL) for c in initial}
        first = later | own
        for name, rule in first.items():
            if earlier := [p for p in names_of(rule.parents) if p.endswith(PREVIOUS)]:
                raise ValueError(
                    f"{name!r} depends on {listed(earlier)}, but nothing comes before index 0. "
                    "Give it a distribution in initial= that has no .prev parent."
                )
        self.first, self.later = _sorted(first), _sorted(later)
        self.initial_names, self.step_names = tuple(own), tuple(later)
        self.parent_names = {p.name for rule in (*self.first, *self.later) for p in rule.parents}
        self.carried = tuple(v for v in self.schema.variables if v.prev.name in self.parent_names)
        super().__init__(self.schema, self.first, self.later, self.initial_names, self.step_names)

    def has_children(self, name: str) -> bool:
        """Whether anything depends on this variable, in its own slice or in the next."""
        return name in self.parent_names or name + PREVIOUS in self.parent_names

    def is_input(self, name: str) -> bool:
        """Whether this is an input, in either slice."""
        return current(name) in names_of(self.inputs)

    def variable(self, name: str) -> Variable:
        """The variable of this name, in either slice."""
        variable = self.schema[current(name)]
        return variable.prev if name.endswith(PREVIOUS) else variable


def current(name: str) -> str:
    """The name without `.prev`."""
    return name.removesuffix(PREVIOUS)


def renamed(variable: Variable, name: str) -> Variable:
    """The same kind of variable under another name."""
    return variable.renamed(name, ())


def moved(cpd: CPD, child: str, parent: Callable[[str], str] = str, tie: str | None = None) -> CPD:
    """The same distribution over renamed variables. One without a tie takes this one."""
    parents = [renamed(variable, parent(variable.name)) for variable in cpd.parents]
    return cpd._renamed(renamed(cpd.child, child), parents, cpd._tie or tie)


def _sorted(rules: dict[str, Rule]) -> tuple[Rule, ...]:
    order = topological_order({name: names_of(rule.parents) for name, rule in rules.items()})
    return tuple(rules[name] for name in order)


def _check_children(
    initial: Sequence[CPD], step: Sequence[CPD], inputs: Sequence[Variable]
) -> None:
    first, later = ([cpd.child.name for cpd in cpds] for cpds in (initial, step))
    if not later:
        raise ValueError("A dynamic network needs at least one distribution in step=.")
    if plated := [v.name for v in (*(cpd.child for cpd in step), *inputs) if v.plates]:
        raise ValueError(
            f"{listed(plated)} has plates, which a DynamicNetwork does not take. Use a Real with "
            "a shape, a variable for each element, or a batch of sequences."
        )
    given = list(names_of(inputs))
    if twice := repeated(first + given) or repeated(later + given):
        raise ValueError(f"{listed(twice)} has more than one distribution, or is also an input.")
    if reserved := [name for name in first + later + given if name.endswith((PREVIOUS, INITIAL))]:
        raise ValueError(
            f"{listed(reserved)} cannot have a distribution or be an input, since names that end "
            f"in {PREVIOUS} or {INITIAL} refer to another variable."
        )
    if stranded := [name for name in first if name not in later]:
        raise ValueError(
            f"{listed(stranded)} has a distribution in initial= but none in step=. "
            "A constant needs a step that copies its .prev."
        )


def _check_parents(cpd: CPD, schema: Schema) -> None:
    for parent in cpd.parents:
        name = current(parent.name)
        if name.endswith(PREVIOUS):
            raise ValueError(
                f"{cpd.child.name!r} depends on {parent.name!r}, but a step reaches back only one "
                "slice. Add a variable that copies the earlier value."
            )
        if name not in schema.by_name:
            raise ValueError(
                f"{name!r} is a parent but has no distribution. Give it one, or list it in inputs=."
            )
        if renamed(parent, name) != schema[name]:
            raise ValueError(f"{name!r} is defined in two ways: as {schema[name]} and as {parent}.")
