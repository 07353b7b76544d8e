"""What all pictures share: figures that need no display, colours, scales, and labels that stay text."""

from collections.abc import Hashable
from io import BytesIO
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, MaxNLocator, NullLocator, StrMethodFormatter

from ...errors import DataError, ModelError
from ..checking.bins import binned
from ..labels import Labels

BLUE, ORANGE, GREY, INK = "#1f6fb2", "#d55e00", "#808080", "#222222"
# Okabe and Ito's colours, which readers who are colour-blind can tell apart.
PALETTE = (BLUE, ORANGE, "#009e73", "#cc79a7", "#e69f00", "#56b4e9", INK, "#b8a800")
MOST_PANELS = 100
_LONGEST_LABEL = 40


class Picture(Figure):
    """A figure that pyplot does not manage, and that a notebook shows all the same."""

    def _repr_png_(self) -> bytes:
        image = BytesIO()
        FigureCanvasAgg(self).print_png(image)  # savefig would draw everything twice
        return image.getvalue()


def panels(
    count: int, columns: int, width: float = 3.3, height: float = 2.7, ax: Any = None
) -> tuple[Picture, list[Any]]:
    """A figure with `count` axes, row by row; or the user's axes `ax`, and their figure."""
    if ax is not None:
        axes = list(np.ravel(np.array(ax, object)))
        if len(axes) != count or not all(isinstance(each, Axes) for each in axes):
            raise ModelError(f"This picture has {count} panel(s), so ax= takes as many matplotlib axes.")
        return axes[0].figure.figure, axes
    if count > MOST_PANELS:
        raise ModelError(f"This picture would have {count:,} panels, and the limit is {MOST_PANELS}.")
    columns = min(columns, count)
    rows = -(-count // columns)
    figure = Picture(figsize=(max(width * columns, 6.0), height * rows + 0.6), layout="constrained")
    grid = figure.add_gridspec(rows, columns)
    axes = [figure.add_subplot(grid[position]) for position in range(count)]
    for panel in axes:
        panel.spines[["top", "right"]].set_visible(False)
        panel.tick_params(labelsize=8)
        panel.ticklabel_format(useOffset=False)
        for side in (panel.xaxis, panel.yaxis):
            side.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10]))
    return figure, axes


def plain(label: object) -> str:
    """A user's text, kept from being read as a formula, and from crowding out the picture."""
    text = " ".join(str(label).split())
    return (text if len(text) <= _LONGEST_LABEL else text[: _LONGEST_LABEL - 1] + "…").replace("$", r"\$")


def axis(labels: Labels, name: Hashable, endpoint: Any = None) -> str:
    """Such as Time (h)."""
    unit = labels.unit(name, endpoint)
    return plain(labels.label(name, endpoint)) + f" ({plain(unit)})" * bool(unit)


def heading(figure: Figure, *parts: str) -> None:
    if any(parts):
        figure.suptitle(", ".join(part for part in parts if part), fontsize=11)


def _entries(axes: list[Any]) -> dict[str, Any]:
    entries: dict[str, Any] = {}
    for ax in axes:
        handles, labels = ax.get_legend_handles_labels()
        entries |= dict(zip(labels, handles, strict=True))
    return entries


def key(figure: Figure, axes: list[Any]) -> None:
    """One legend below all panels."""
    if entries := _entries(axes):
        width = 0.75 + 0.06 * max(map(len, entries))  # of an entry, in inches
        columns = min(len(entries), int(figure.get_figwidth() / width))
        figure.legend(
            entries.values(), entries, loc="outside lower center", ncols=columns, frameon=False, fontsize=9
        )


def finish(figure: Figure, axes: list[Any], ax: Any, *parts: str) -> None:
    """The heading and the legend. If the user gave `ax`, the rest of the figure is left alone."""
    if ax is None:
        heading(figure, *parts)
        key(figure, axes)
    elif entries := _entries(axes):
        axes[0].legend(entries.values(), entries, frameon=False, fontsize=8)


def spans_decades(*arrays: np.ndarray) -> bool:
    """Whether a log scale shows these values better, without losing any."""
    values = np.concatenate([np.ravel(array) for array in arrays])
    values = values[np.isfinite(values)]
    if not len(values) or values.min() <= 0:
        return False
    low, high = np.quantile(values, [0.02, 0.98])
    return bool(high > 30 * low)


def logarithmic(ax: Any, which: str) -> None:
    """Log scales on the axes "x", "y" or "xy", once their data are drawn."""
    for name in which:
        getattr(ax, f"set_{name}scale")("log", nonpositive="mask")
        side = getattr(ax, f"{name}axis")
        low, high = side.get_view_interval()
        wide = high > 300 * low
        most = 6 if wide and name == "x" else 9  # labels such as 0.0001 need room
        side.set_major_locator(LogLocator(subs=(1.0,) if wide else (1.0, 2.0, 5.0), numticks=most))
        side.set_major_formatter(StrMethodFormatter("{x:g}"))
        side.set_minor_locator(NullLocator())


def dots(ax: Any, x: np.ndarray, y: np.ndarray, **style: Any) -> None:
    """Points that get smaller and fainter as they get more."""
    crowd = max(len(x) / 200, 1.0)
    defaults = {"color": BLUE, "markersize": max(4 / crowd**0.2, 1.5), "alpha": max(0.7 / crowd**0.3, 0.1)}
    ax.plot(x, y, "o", markeredgewidth=0, rasterized=crowd > 10, **defaults | style)


def trend(ax: Any, x: np.ndarray, y: np.ndarray, **style: Any) -> None:
    """The mean of y in bins of x."""
    known = np.isfinite(x) & np.isfinite(y)
    if known.sum() >= 20:
        bins = binned(x[known], int(np.clip(known.sum() // 25, 2, 10)))
        means = (np.bincount(bins, values[known]) / np.bincount(bins) for values in (x, y))
        ax.plot(*means, linewidth=1.6, **{"color": ORANGE, "label": "mean in bins"} | style)


class Strata(NamedTuple):
    """Points that are told apart by colour."""

    number: np.ndarray  # of each point
    names: np.ndarray

    @classmethod
    def of(cls, number: np.ndarray, names: np.ndarray) -> "Strata":
        if len(names) > len(PALETTE):
            raise DataError(f"by= gives {len(names)} strata, and colours tell at most {len(PALETTE)} apart.")
        return cls(number, names)

    def only(self, rows: np.ndarray) -> "Strata":
        return self._replace(number=self.number[rows])

    def dots(self, ax: Any, x: np.ndarray, y: np.ndarray, trends: bool = False) -> None:
        if len(self.names) == 1:
            dots(ax, x, y)
            return trend(ax, x, y) if trends else None
        for k, (name, colour) in enumerate(zip(self.names, PALETTE, strict=False)):
            own = self.number == k
            dots(ax, x[own], y[own], color=colour, label=plain(name).lstrip("_"))
            if trends:
                trend(ax, x[own], y[own], color=colour, label=None)
