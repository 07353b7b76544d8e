"""A posterior against its prior."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ...errors import ModelError
from ...priors.densities import Marginal
from ...priors.drawing import draws
from ...results.posterior import PosteriorResults
from ..labels import Labels
from .canvas import BLUE, GREY, Picture, axis, finish, panels

_MOST_BINS, _PRIOR_DRAWS = 36, 40_000


def against_prior(
    posterior: PosteriorResults, names: Sequence[str] | None, given: Any, texts: Labels
) -> Picture:
    spec = posterior.spec
    parameters = [
        spec.parameters[spec.position(name)] for name in (spec.free_names if names is None else names)
    ]
    if not parameters or any(parameter.fixed for parameter in parameters):
        raise ModelError(f"names= takes one or more of the free parameters: {', '.join(spec.free_names)}.")
    figure, axes = panels(len(parameters), 4, 2.6, 2.0, given)
    before = draws(posterior.prior, spec, _PRIOR_DRAWS, np.random.default_rng(0))
    terms = dict(posterior.prior.terms)
    for ax, (name, _, lower, upper, _) in zip(axes, parameters, strict=True):
        after = posterior.sample.values[:, spec.position(name)]
        low, high = np.quantile(after, [0.005, 0.995])
        # Rice's rule. With more bins, noise would look like modes.
        bins = int(np.clip(2 * posterior.ess[name] ** (1 / 3), _MOST_BINS / 3, _MOST_BINS))
        edges = np.linspace(max(low - (high - low) / 4, lower), min(high + (high - low) / 4, upper), bins + 1)
        ax.stairs(_density(after, edges), edges, fill=True, color=BLUE, alpha=0.6, label="posterior")
        own, middles = terms.get((name,)), (edges[1:] + edges[:-1]) / 2
        if isinstance(own, Marginal) and len(before) == _PRIOR_DRAWS:  # so no other prior cuts it
            heights = np.exp(own.logpdf(middles[:, None])) / own.mass(lower, upper)
        else:
            heights = _density(before[:, spec.position(name)], edges)
        ax.plot(middles, heights, color=GREY, linewidth=1.6, label="prior")
        ax.set_xlabel(axis(texts, name))
        ax.set_yticks([])
        ax.locator_params(axis="x", nbins=4)
    finish(figure, axes, given)
    return figure


def _density(values: np.ndarray, edges: np.ndarray) -> np.ndarray:
    return np.histogram(values, edges)[0] / max(len(values), 1) / np.diff(edges)
