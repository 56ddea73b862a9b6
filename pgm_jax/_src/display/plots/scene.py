"""What a diagram shows, apart from where it lies and how it is drawn."""

import dataclasses
from typing import Literal, NamedTuple

Kind = Literal["discrete", "real", "input", "factor", "clique", "separator"]


class Line(NamedTuple):
    """A line under a node's name: a state and its probability, or a coordinate and its moments."""

    label: str
    value: str
    share: float | None = None


@dataclasses.dataclass(frozen=True)
class Node:
    """`place` is the name of a dynamic network's variable and the number of its slice."""

    label: str
    kind: Kind
    observed: bool = False
    lines: tuple[Line, ...] = ()
    plates: tuple[str, ...] = ()
    place: tuple[str, int] | None = None


@dataclasses.dataclass(frozen=True)
class Scene:
    """Nodes by key, the edges between keys, and the caption of each plate.

    In a `layered` scene each edge runs down the page, or on to the next slice. `added` edges are
    dashed and have no say in the layout, and `guides` have a say and are not drawn.
    """

    nodes: dict[str, Node]
    edges: list[tuple[str, str]]
    layered: bool
    arrows: bool
    plates: dict[str, str] = dataclasses.field(default_factory=dict)
    added: list[tuple[str, str]] = dataclasses.field(default_factory=list)
    guides: list[tuple[str, str]] = dataclasses.field(default_factory=list)

    @property
    def slices(self) -> list[list[str]]:
        """The keys of each time slice."""
        found: dict[int, list[str]] = {}
        for key, node in self.nodes.items():
            if node.place:
                found.setdefault(node.place[1], []).append(key)
        return list(found.values())
