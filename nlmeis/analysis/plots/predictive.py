"""The visual predictive check."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.ticker import SymmetricalLogLocator

from ..checking.predictive import Check
from ..fitted import Fitted
from ..labels import Labels
from .canvas import (
    BLUE,
    GREY,
    INK,
    ORANGE,
    Picture,
    axis,
    dots,
    finish,
    logarithmic,
    panels,
    plain,
    spans_decades,
)

_BAND_REACH = 3  # below the lowest line, on a log scale. A sparse bin's band can run on for decades


def predictive_picture(fitted: Fitted, check: Check, log: bool | None, given: Any, labels: Labels) -> Picture:
    table, points = check.table, check.points
    observed = axis(labels, "DV", list(fitted.spec.observed)[check.endpoint])
    # The percentiles of DV share a panel; every other statistic has a scale of its own.
    kinds = table["statistic"].mask(table["statistic"].str.endswith("%"), "DV")
    strata, names = table["stratum"].unique(), kinds.unique()
    count = len(strata) * len(names)
    columns = len(names) if 1 < len(names) <= 5 else 2 if count in (2, 4) else 3 if count <= 9 else 4
    figure, axes = panels(
        count, columns, *((7.0, 4.2) if count == 1 else (4.6, 3.3) if columns <= 2 else (3.3, 2.7)), ax=given
    )
    percentiles = table[kinds == "DV"]
    if log is None:
        log = len(percentiles) > 0 and spans_decades(
            *(percentiles[name] for name in ("observed", "lower", "upper"))
        )

    for position, ax in enumerate(axes):
        stratum, name = strata[position // len(names)], names[position % len(names)]
        if position >= len(names):
            ax.sharey(axes[position % len(names)])
        if name == "DV" and points is not None:
            own = points[(points["stratum"] == stratum) & ~points["censored"]]
            dots(ax, own["x"].to_numpy(), own["y"].to_numpy(), color=GREY, zorder=0)
            for limit in check.limits.get(stratum, ()):
                ax.axhline(limit, color=INK, linewidth=0.8, linestyle=":", label="limit of quantification")
        for statistic, rows in table[(table["stratum"] == stratum) & (kinds == name)].groupby("statistic"):
            _statistic(ax, rows, statistic if name == "DV" else None, check.level)
        _spread(ax, table["x"].to_numpy(), table["x_to"].max())
        ax.set_xlabel(axis(labels, check.x, list(fitted.spec.observed)[check.endpoint]))
        ax.set_ylabel("prediction-corrected " * check.corrected + observed if name == "DV" else plain(name))
        if stratum != "all":
            ax.set_title(plain(stratum), fontsize=9)
    for ax in axes[:: len(names)] if len(percentiles) else ():
        _frame(ax, percentiles, log)
    listed = ", ".join(percentiles["statistic"].unique())
    endpoint = plain(fitted.endpoint_label(check.endpoint))
    finish(figure, axes, given, "Predictive check", endpoint, f"percentiles {listed}" if listed else "")
    return figure


def _statistic(ax: Any, rows: pd.DataFrame, percentile: str | None, level: float) -> None:
    rows = rows.replace(-np.inf, np.nan)
    x, outer = rows["x"].to_numpy(), percentile not in (None, "50%")
    band = {"color": BLUE, "alpha": 0.15 if outer else 0.35, "label": f"simulated, {100 * level:g}% interval"}
    if len(rows) > 1:
        # The first and last bins reach to the ends of the range.
        whole = np.concatenate([[rows["x_from"].iloc[0]], x, [rows["x_to"].iloc[-1]]])
        lower, upper = (np.pad(rows[name].to_numpy(), 1, "edge") for name in ("lower", "upper"))
        ax.fill_between(whole, lower, upper, linewidth=0, **band)
    else:
        ax.vlines(x, rows["lower"], rows["upper"], linewidth=20, **band)
    ax.plot(x, rows["median"], color=BLUE, linewidth=0.8, label="simulated, median")
    marker = "o" if len(rows) <= 20 else None
    style = {"linestyle": "--" if outer else "-", "linewidth": 1.2, "marker": marker, "markersize": 2.5}
    ax.plot(x, rows["observed"], color=INK, label=None if outer else "observed", **style)
    if (outside := rows["outside"].to_numpy()).any():
        ax.plot(
            x[outside],
            rows["observed"][outside],
            "o",
            color=ORANGE,
            markersize=5,
            label="outside the interval",
        )


def _spread(ax: Any, x: np.ndarray, end: float) -> None:
    """A log scale, linear near 0, where most bins would crowd into a corner."""
    if x.min() >= 0 and np.mean(x < 0.1 * x.max()) > 0.6:
        linear = 10 ** np.ceil(np.log10(x[x > 0].min()))
        ax.set_xscale("symlog", linthresh=linear, linscale=0.5)
        ax.set_xlim(-0.1 * linear, max(1.3 * x.max(), end))
        ax.xaxis.set_major_locator(SymmetricalLogLocator(base=10, linthresh=linear, subs=(1, 3)))
        ax.xaxis.set_major_formatter("{x:g}")


def _frame(ax: Any, percentiles: pd.DataFrame, log: bool) -> None:
    """Limits from the percentiles, so that a few far observations do not flatten them."""
    values = percentiles[["observed", "lower", "upper"]].to_numpy()
    values = values[np.isfinite(values) & ((values > 0) | (not log))]
    if not len(values) or not np.ptp(values):
        return
    low, high = values.min(), values.max()
    if log:
        lines = percentiles[["observed", "median"]].to_numpy()
        lowest = lines[lines > 0].min(initial=high)
        ax.set_ylim(min(max(low, lowest / _BAND_REACH), lowest) / 2, high * 2)
        logarithmic(ax, "y")
    else:
        ax.set_ylim(low - 0.05 * (high - low), high + 0.2 * (high - low))
