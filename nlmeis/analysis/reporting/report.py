"""Which diagnostics a report holds."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from ...bars import progress_bar
from ...errors import DataError, ModelError
from ...model.distributions import TimeToEvent
from ...results.summary import worst_subjects
from ..checking.censoring import Censored
from ..checking.correction import CORRECTABLE
from ..fitted import Fitted
from ..labels import Labels
from .page import paragraph, picture_html, table_html

Diagnosed = Any  # a fit with its pictures; that class is built on this module
_MOST_PAIRED = 8  # effects, whose matrix stays readable on a page


def sections(
    fit: Diagnosed, fitted: Fitted, progress: bool, labels: Labels | None = None
) -> Iterator[tuple[str, str]]:
    """Headings with their HTML. A diagnostic that this model cannot give is replaced by the reason."""
    for heading, make in progress_bar(
        "report", progress, _contents(fit, fitted, labels or Labels(), progress)
    ):
        try:
            made = make()
        except (DataError, ModelError) as error:
            yield heading, paragraph(f"Not available. {error}", failed=True)
        else:
            yield heading, made if isinstance(made, str) else picture_html(made, heading)


def _contents(
    fit: Diagnosed, fitted: Fitted, labels: Labels, progress: bool
) -> list[tuple[str, Callable[[], Any]]]:
    contents: list[tuple[str, Callable[[], Any]]] = []
    texts = {"labels": labels.labels, "units": labels.units}
    events, endpoints = fitted.design.events, list(fit.spec.observed.items())
    # Percentiles of subjects on different doses would mostly show the doses.
    doses_differ = len(np.unique(events.amount[events.dose & fit.has_data[fitted.design.subject]])) > 1
    for number in np.unique(events.endpoint[fitted.scored]):
        (key, distribution), label = endpoints[number], fitted.endpoint_label(number)
        corrected = doses_differ and isinstance(distribution, CORRECTABLE)
        by = Censored(fitted).explained_by(number)
        own: dict[str, Callable[[], Any]] = {
            "Observations": partial(_observations, fitted, number, labels),
            "Goodness of fit": partial(fit.plot_gof, endpoint=key, progress=progress, **texts),
            "Predictive check": partial(
                fit.plot_vpc, endpoint=key, corrected=corrected, by=by, progress=progress, **texts
            ),
            "Individual fits": partial(fit.plot_individuals, endpoint=key, **texts),
        }
        if isinstance(distribution, TimeToEvent):
            del own["Observations"], own["Goodness of fit"]
        contents += [(f"{heading}, {label}" if label else heading, make) for heading, make in own.items()]
    if fitted.design.between:
        contents.append(("Effects", partial(fit.plot_effects, **texts)))
    if 1 < len(fitted.design.between) <= _MOST_PAIRED:
        contents.append(("Effects against each other", partial(fit.plot_effects, matrix=True, **texts)))
    if fit.spec.effects:
        contents.append(("Monte Carlo error", partial(_monte_carlo, fit)))
        contents.append(("Laplace's error", fit.plot_laplace_errors))
    if fit.estimate.optimized:
        contents.append(("Convergence", partial(fit.plot_convergence, **texts)))
    return contents


def _observations(fitted: Fitted, number: int, labels: Labels) -> Any:
    from ..plots.observations import observations

    key, events = list(fitted.spec.observed)[number], fitted.design.events
    rows = {key: fitted.scored[events.endpoint[fitted.scored] == number]}
    return observations(fitted, rows, {key: fitted.endpoint_label(number)}, None, None, None, None, labels)


def _monte_carlo(fit: Diagnosed) -> str:
    exact = f"The exact -2 log L at these estimates is {-2 * fit.exact.llf:.3f} ± {2 * fit.exact.llf_se:.3f}."
    parts = [paragraph(exact), *(paragraph(problem, failed=True) for problem in fit.exact.problems)]
    if fit.method == "is":
        parts += [paragraph("The subjects with the worst weights:"), table_html(worst_subjects(fit, 5))]
    return "\n".join([*parts, picture_html(fit.plot_weights(), "Importance weights")])
