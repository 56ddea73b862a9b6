"""Pictures of graphs."""

from typing import TYPE_CHECKING, Any

from pgm_jax._src.data.variables import Names
from pgm_jax._src.display.plots import dot
from pgm_jax._src.display.plots.scene import Scene
from pgm_jax._src.display.plots.scenes import Network, graph_scene, model_scene, tree_scene
from pgm_jax._src.inference.graph import elimination, shape
from pgm_jax._src.inference.results import Posterior

if TYPE_CHECKING:
    import networkx as nx
    from matplotlib.axes import Axes

_MOST_NODES = 1500


def network(
    model: Network,
    evidence: Any = None,
    *,
    posterior: Posterior | None = None,
    observed: Names = (),
    slices: int = 3,
    ax: "Axes | None" = None,
) -> "Axes":
    """Draw a model of up to 1,500 nodes, with its plates or its time slices.

    Args:
        model: Any model. A Markov network's factors over three or more variables are squares.
        evidence: One row or one sequence. Its variables are shaded, and each node shows its exact
            posterior: bars, or a mean and a standard deviation. `{}` shows the prior.
        posterior: From any solver, to show in place of the exact one.
        observed: Variables to shade, with no need of values or of inference.
        slices: The time steps to draw of a `DynamicNetwork`.
        ax: Axes to fit the picture into. The default is a new figure of the size it needs.

    >>> ax = pgm.plot.network(pgm.examples.asia(), {"xray": "yes"})
    >>> ax.figure.savefig(getfixture("tmp_path") / "asia.svg")
    """
    return _drawn(model_scene(model, evidence, posterior, observed, slices), ax)


def graph(
    graph: "nx.Graph", *, model: shape.Network | None = None, ax: "Axes | None" = None
) -> "Axes":
    """Draw a networkx graph, such as `pgm.graph.moral_graph` or `pgm.graph.induced_graph`.

    With `model`, the nodes lie as in `network`, and the edges that the model lacks are dashed.

    >>> asia = pgm.examples.asia()
    >>> len(pgm.plot.graph(pgm.graph.moral_graph(asia), model=asia).texts)
    8
    """
    return _drawn(graph_scene(graph, model), ax)


def junction_tree(
    model: shape.Network, order: elimination.Order = "search", *, ax: "Axes | None" = None
) -> "Axes":
    """Draw the cliques of `pgm.graph.junction_tree`, with the separator on each edge.

    >>> [text.get_text() for text in pgm.plot.junction_tree(pgm.examples.sprinkler()).texts][-1]
    'sprinkler, rain'
    """
    return _drawn(tree_scene(elimination.junction_tree(model, order)), ax)


def to_dot(
    model: Network,
    evidence: Any = None,
    *,
    posterior: Posterior | None = None,
    observed: Names = (),
    slices: int = 3,
) -> str:
    """What `network` draws, at any size, in Graphviz's DOT language. It needs no matplotlib.

    >>> '"lung" -> "either";' in pgm.plot.to_dot(pgm.examples.asia())
    True
    """
    return dot.written(model_scene(model, evidence, posterior, observed, slices))


def _drawn(scene: Scene, ax: "Axes | None") -> "Axes":
    from pgm_jax._src.display.plots import drawing

    if len(scene.nodes) > _MOST_NODES:
        raise ValueError(
            f"The picture would have {len(scene.nodes):,} nodes, over the limit of "
            f"{_MOST_NODES:,}. Export it as DOT, and lay that out with Graphviz."
        )
    return drawing.draw(scene, ax)
