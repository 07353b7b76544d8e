"""How the estimation went: the optimizer's path, the weights, and what Laplace's approximation would cost."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.ticker import MaxNLocator

from ...errors import ModelError
from ...results.results import Results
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
    heading,
    logarithmic,
    panels,
    plain,
    spans_decades,
)

_NAMED = 15  # subjects in a bar chart
_TRACED = 4  # subjects whose weights are drawn
_DRAWS = 2048


def convergence(fit: Results, ax: Any, labels: Labels) -> Picture:
    history = fit.history
    if not fit.estimate.optimized:
        raise ModelError("This fit was evaluated at given values, so it has no path to plot.")
    free = fit.spec.free_names
    figure, axes = panels(1 + len(free), 4 if len(free) < 16 else 6, width=2.7, height=1.8, ax=ax)
    steps, stages = np.arange(len(history)), history["stage"].to_numpy()
    deviance = -2 * history["llf"].to_numpy()
    series = [
        ("-2 log L above its least", deviance - deviance.min()),
        *((n, history[n].to_numpy()) for n in free),
    ]
    for position, (panel, (name, values)) in enumerate(zip(axes, series, strict=True)):
        panel.plot(steps, values, color=GREY, linewidth=1)
        for stage, colour in zip(dict.fromkeys(stages), (BLUE, ORANGE, INK), strict=False):
            panel.plot(
                steps[stages == stage], values[stages == stage], "o", color=colour, markersize=3, label=stage
            )
        if position:
            panel.axhline(fit.params[name], color=INK, linewidth=0.8, linestyle=":", label="estimate")
        if position and spans_decades(values):
            logarithmic(panel, "y")
        panel.set_title(axis(labels, name), fontsize=9)
        panel.set_xlabel("step", fontsize=9)
        panel.xaxis.set_major_locator(MaxNLocator(5, integer=True))
    if np.ptp(deviance) > 10:
        axes[0].set_yscale("symlog", linthresh=1.0)
        axes[0].set_ylim(-0.2, 2 * np.ptp(deviance))
        axes[0].yaxis.set_major_formatter("{x:g}")
    finish(figure, axes, ax, "Convergence" if fit.converged else "The fit did NOT converge")
    return figure


def weights(fitted: Fitted, ax: Any, labels: Labels) -> Picture:
    if not fitted.spec.effects:
        raise ModelError("The model has no effects, so there are no weights to plot.")
    subjects = fitted.fit.exact.subjects
    share = 100 * subjects["ess"] / subjects["draws"]
    worst = np.argsort(share.to_numpy(), kind="stable")
    worst = worst[fitted.fit.has_data[worst]]
    figure, (ranked, errors, traces) = panels(3, 3, width=3.7, height=3.4, ax=ax)
    _bars(ranked, share.iloc[worst], "lowest", labels)
    ranked.set(xlabel="effective sample size, % of draws", xlim=(0, 100))

    dots(errors, subjects["ess"].to_numpy(), 2 * subjects["llf_se"].to_numpy())
    errors.set(xlabel="effective sample size", ylabel="Monte Carlo error of -2 log L")
    errors.set_title("every subject", fontsize=9)
    if spans_decades(subjects["ess"].to_numpy() ** 2):
        logarithmic(errors, "x")

    traced = fitted.among([fitted.design.events.keys[place] for place in worst[:_TRACED]])
    for place in worst[:_TRACED]:
        own = traced.places(subjects.index[place])
        (draws,) = traced.posterior.batches(np.array(own), _DRAWS, fitted.fit.settings.seed)
        relative = np.sort(np.exp(draws.log_weights[0] - draws.log_weights.max()))[::-1]
        label = f"{axis(labels, 'ID')} {plain(subjects.index[place])}"
        traces.plot(np.arange(1, len(relative) + 1), relative / relative.mean(), linewidth=1.2, label=label)
    traces.set(xlabel="rank of the draw", ylabel="weight / mean weight", xlim=(1, None))
    traces.set_ylim(0.01, 3 * traces.get_ylim()[1])
    traces.set_title("fresh draws from the default proposal", fontsize=9)
    logarithmic(traces, "xy")
    traces.legend(fontsize=8, frameon=False, loc="lower left").set_in_layout(False)
    if ax is None:
        heading(figure, "Importance weights")
    return figure


def laplace_errors(errors: pd.DataFrame, ax: Any, labels: Labels) -> Picture:
    figure, (ranked, every) = panels(2, 2, width=4.6, height=3.4, ax=ax)
    _bars(ranked, errors["error"], "largest", labels, xerr=2 * errors["error_se"].iloc[:_NAMED])
    ranked.axvline(0, color=INK, linewidth=0.8)
    ranked.set_xlabel("Laplace - exact, ± 2 Monte Carlo errors")
    every.axhline(0, color=INK, linewidth=0.8)
    dots(every, errors["exact"].to_numpy(), errors["error"].to_numpy())
    every.set(xlabel="exact -2 log L", ylabel="Laplace - exact")
    every.set_title("every subject", fontsize=9)
    total, se = errors["error"].sum(), np.linalg.norm(errors["error_se"])
    if ax is None:
        heading(figure, f"Laplace's error in -2 log L: {total:+.2f} ± {se:.2f} in all")
    return figure


def _bars(ax: Any, values: pd.Series, which: str, labels: Labels, **style: Any) -> None:
    """The first subjects, by name."""
    shown = values.iloc[:_NAMED]
    ax.barh(range(len(shown)), shown, color=BLUE, **style)
    ax.set_yticks(range(len(shown)), [plain(subject) for subject in shown.index])
    ax.set(ylabel=axis(labels, "ID"), ylim=(len(shown) - 0.4, -0.6))
    ax.set_title(
        f"the {len(shown)} {which} of {len(values):,}" if len(shown) < len(values) else "", fontsize=9
    )
