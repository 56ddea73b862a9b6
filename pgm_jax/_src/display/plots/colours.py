"""One palette for all the pictures. Its hues stay distinct under the common colour blindnesses."""

from pgm_jax._src.display.plots.scene import Node

INK, MUTED, FAINT = "#1f2937", "#6b7686", "#e6e9ee"
SERIES = ("#3b74b8", "#e08a2b", "#2a9d8f", "#c4507a", "#7a66b8", "#9a8f3c", "#5bb0dc", "#8c6248")

_KINDS = {
    "discrete": (SERIES[0], "#e8f0fa"),
    "real": (SERIES[2], "#e3f4f1"),
    "input": (MUTED, "#eef0f3"),
    "factor": (INK, INK),
    "clique": (SERIES[0], "#e8f0fa"),
    "separator": ("#b4bcc8", "#ffffff"),
}
_OBSERVED = ("#cc7414", "#fbd9a6")


def colours_of(node: Node) -> tuple[str, str]:
    """The outline and the fill."""
    return _OBSERVED if node.observed else _KINDS[node.kind]
