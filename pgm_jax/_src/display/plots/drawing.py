"""A scene on matplotlib axes. One unit of the axes is a point at full size."""

from typing import Any

import numpy as np

# First, since it says how to install matplotlib if that is missing.
from pgm_jax._src.display.plots import canvas  # isort: split

from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection, PolyCollection
from matplotlib.patches import Polygon

from pgm_jax._src.display.plots.colours import FAINT, INK, MUTED, colours_of
from pgm_jax._src.display.plots.geometry import Box, Points, around
from pgm_jax._src.display.plots.placement import place
from pgm_jax._src.display.plots.scene import Node, Scene

_NAME, _SMALL = 10.0, 8.5
_HEAD, _ROW, _BAR, _PAD = 19.0, 12.5, 36.0, 6.0
_ARROW = 7.5
_MOST_INCHES = 60.0
_ADDED = "#c4507a"


def draw(scene: Scene, ax: Axes | None) -> Axes:
    """On these axes, or on a new figure of the size that the scene needs."""
    captions = {plate: canvas.text_width(text, _SMALL) for plate, text in scene.plates.items()}
    placed = place(scene, {key: _shape(node) for key, node in scene.nodes.items()}, captions)
    boxes = (*placed.boxes.values(), *(box for box, _ in placed.frames))
    page = around([*(box.corners for box in boxes), *placed.lines], 10)
    if ax is None:
        unit = min(1 / 72, _MOST_INCHES / max(page.width, page.height))
        ax = canvas.new_axes(page.width * unit, page.height * unit, bare=True)
    (left, top), (right, bottom) = page.corners
    ax.set(xlim=(left, right), ylim=(bottom, top), aspect="equal")
    ax.set_axis_off()
    pen = ax.add_artist(_Pen(ax))
    assert isinstance(pen, _Pen)
    for box, caption in placed.frames:
        fill, outline = ("#f5f6f8", "none") if scene.slices else ("none", MUTED)
        pen.box(box, fill, outline, width=0.8, zorder=0)
        x, y = box.corners[1]
        pen.text(x - 5, y - 8, caption, _SMALL, ha="right", color=MUTED)
    _edges(pen, placed.lines[: len(scene.edges)], scene.arrows, color=MUTED)
    _edges(pen, placed.lines[len(scene.edges) :], False, color=_ADDED, linestyle=(0, (3, 2)))
    for key, node in scene.nodes.items():
        (_card if node.lines else _plain)(pen, node, placed.boxes[key])
    return ax


class _Pen(Artist):
    """Adds marks, and scales their type and lines with the axes whenever those are drawn."""

    def __init__(self, ax: Axes) -> None:
        super().__init__()
        self.ax, self._texts, self._strokes = ax, [], []
        self.set(zorder=-1, in_layout=False)

    def draw(self, renderer: Any) -> None:
        start, end = self.ax.transData.transform([(0, 0), (1, 0)])
        scale = (end[0] - start[0]) / renderer.points_to_pixels(1.0)
        for text, size in self._texts:
            text.set_fontsize(size * scale)
        for stroke, width in self._strokes:
            stroke.set_linewidth(width * scale)

    def text(self, x: float, y: float, text: str, size: float, **style: Any) -> None:
        style = {"ha": "center", "va": "center_baseline", "color": INK, "zorder": 5} | style
        mark = self.ax.text(x, y, text, size=size, in_layout=False, **canvas.LITERAL, **style)
        self._texts.append((mark, size))

    def box(self, box: Box, fill: str, outline: str, width: float = 1.2, zorder: int = 2) -> Any:
        patch = Polygon(box.outline, facecolor=fill, edgecolor=outline, zorder=zorder)
        return self.stroke(patch, width)

    def stroke(self, mark: Any, width: float) -> Any:
        self._strokes.append((mark, width))
        return self.ax.add_artist(mark)


def _shape(node: Node) -> Box:
    if node.kind == "factor":
        return Box(0, 0, 9, 9, 1)
    if node.lines:
        labels, values = _columns(node)
        bar = _BAR + _PAD if any(line.share is not None for line in node.lines) else 0
        width = max(labels + bar + values + _PAD, canvas.text_width(node.label, _NAME, "bold"))
        return Box(0, 0, width + 2 * _PAD, _HEAD + _ROW * len(node.lines) + _PAD, 5)
    more = node.label.count("\n")
    if node.kind == "separator":
        return Box(0, 0, canvas.text_width(node.label, _SMALL) + 10, 16 + 10.5 * more, 1)
    width = max(canvas.text_width(node.label, _NAME) + 18, 30)
    return Box(0, 0, width, 30 + 12 * more, {"input": 3, "clique": 9}.get(node.kind, 15))


def _columns(node: Node) -> list[float]:
    """The widths of the labels and of the values."""
    columns = ([line.label for line in node.lines], [line.value for line in node.lines])
    return [canvas.text_width("\n".join(column), _SMALL) for column in columns]


def _plain(pen: _Pen, node: Node, box: Box) -> None:
    outline, fill = colours_of(node)
    pen.box(box, fill, outline)
    style = {"va": "center"} if "\n" in node.label else {}
    if node.label:
        pen.text(box.x, box.y, node.label, _SMALL if node.kind == "separator" else _NAME, **style)


def _card(pen: _Pen, node: Node, box: Box) -> None:
    (outline, fill), ((left, top), (right, _)) = colours_of(node), box.corners
    pen.box(box, "white", "none")
    for y, height, radius in ((_HEAD / 2, _HEAD, box.radius), (0.75 * _HEAD, _HEAD / 2, 0)):
        pen.box(Box(box.x, top + y, box.width, height, radius), fill, "none")
    pen.box(box, "none", outline, zorder=3)
    pen.text(box.x, top + _HEAD / 2, node.label, _NAME, weight="bold")
    labels, values = _columns(node)
    start, end = left + labels + 2 * _PAD, right - values - 2 * _PAD
    bars, fills = [], []
    for row, (label, value, share) in enumerate(node.lines):
        y = top + _HEAD + _PAD / 2 + _ROW * (row + 0.5)
        if not label and share is None:
            pen.text(box.x, y, value, _SMALL)
            continue
        pen.text(left + _PAD, y, label, _SMALL, ha="left")
        pen.text(right - _PAD, y, value, _SMALL, ha="right")
        for length, colour in () if share is None else ((1, FAINT), (share, outline)):
            stop = start + length * (end - start)
            bars.append([(start, y - 4), (stop, y - 4), (stop, y + 4), (start, y + 4)])
            fills.append(colour)
    pen.stroke(PolyCollection(bars, facecolors=fills, zorder=4), 0)


def _edges(pen: _Pen, lines: list[Points], arrows: bool, **style: Any) -> None:
    shafts, heads = [], []
    for line in lines:
        shaft = line[np.hypot(*(line - line[-1]).T) > _ARROW]
        if not arrows or not len(shaft):
            shafts.append(line)
            continue
        back = (shaft[-1] - line[-1]) * _ARROW / np.hypot(*(shaft[-1] - line[-1]))
        base, side = line[-1] + back, 0.38 * back[::-1] * (1, -1)
        shafts.append(np.vstack([shaft, line[-1] + 0.8 * back]))
        heads.append([line[-1], base + side, base - side])
    pen.stroke(LineCollection(shafts, zorder=1, **style), 1.1)
    pen.stroke(PolyCollection(heads, facecolors=style["color"], zorder=1), 0)
