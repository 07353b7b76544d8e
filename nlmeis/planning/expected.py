"""The information of a protocol, by either method and with what was known before."""

from typing import Any

import numpy as np
import pandas as pd

from ..errors import ConvergenceWarning, ModelError, warn
from ..priors import read_prior
from ..sampling.modes import directions, hessian_from
from ..simulation.designs import only
from ..simulation.running import Running
from .exact import Sample
from .first_order import linearized, require_linearizable
from .information import Information
from .protocol import Protocol
from .scores import MOST_DRAWS
from .shrinkage import shrinkage

METHODS = ("is", "fo")
TOL = 0.01
_SUBJECTS_AT_ONCE, _EVENTS_AT_ONCE = (64, 8192), 100_000  # of one simulated table


def prior_information(protocol: Protocol, prior: Any) -> np.ndarray:
    """Over the free parameters: another study's, or what this prior would add to a fit's curvature."""
    spec, values, free = protocol.spec, protocol.values, protocol.design.coordinates.free
    if isinstance(prior, Information):
        return _marginal(prior.matrix, spec.free_names)
    density, matrix = read_prior(spec, prior), np.zeros((len(values), len(values)))
    lower, upper = np.array([(p.lower, p.upper) for p in density.confined(spec)]).T
    for places, own in density.placed(spec):
        x = values[places]
        room = np.minimum(np.maximum(np.abs(x), 1.0), np.minimum(x - lower[places], upper[places] - x))
        steps = 1e-3 * np.minimum(room, getattr(own, "widths", np.inf)) * np.isin(places, free)
        moves = directions(len(x)) * steps
        with np.errstate(all="ignore"):
            bends = 2 * own.logpdf(x) - own.logpdf(x + moves) - own.logpdf(x - moves)
        if not np.isfinite(bends).all():
            raise ModelError(
                f"The prior rules out the planned values of {', '.join(spec.names[k] for k in places)}."
            )
        # Far in its tail a density may curve upwards, and there it tells nothing.
        sizes, vectors = np.linalg.eigh(hessian_from(bends, len(x)))
        root = vectors * np.sqrt(np.maximum(sizes, 0.0)) / np.where(steps > 0, steps, np.inf)[:, None]
        matrix[np.ix_(places, places)] = root @ root.T
    return matrix[np.ix_(free, free)]


def _marginal(matrix: pd.DataFrame, names: list[str]) -> np.ndarray:
    """The information on `names`, if the matrix's other parameters are unknown too."""
    ours = matrix.index.isin(names)
    if not ours.any():
        raise ModelError("prior= tells of none of this model's free parameters.")
    scale = np.sqrt(np.diag(matrix)[~ours]) + 1e-150
    cross = matrix.loc[ours, ~ours] / scale
    others = matrix.loc[~ours, ~ours] / np.outer(scale, scale)
    left = matrix.loc[ours, ours] - cross.to_numpy() @ np.linalg.pinv(others, 1e-12) @ cross.T.to_numpy()
    return left.reindex(index=names, columns=names, fill_value=0.0).to_numpy()


def _labelled(
    protocol: Protocol, matrix: np.ndarray, errors: np.ndarray, shrunk: pd.Series, simulated: int
) -> Information:
    names = protocol.spec.free_names
    params = pd.Series(protocol.values, list(protocol.spec.names))[names]
    frame, method = pd.DataFrame((matrix + matrix.T) / 2, names, names), "is" if simulated else "fo"
    return Information(frame, params, shrunk, float(protocol.sizes.sum()), method, simulated, errors)


def first_order_information(protocol: Protocol, prior: np.ndarray, threads: int) -> Information:
    require_linearizable(protocol)
    design = only(protocol.design, protocol.first)
    found = linearized(design, protocol.values, threads)
    for event in found.undefined[found.undefined >= 0]:
        raise ModelError(
            f"{design.place(event)}: at effects of 0 this observation has no finite prediction or no spread, "
            "as under a proportional error before any drug has arrived. Mark it with MDV=1, or change the "
            "model."
        )
    matrix = np.tensordot(protocol.sizes, found.matrices, 1) + prior
    shrunk = shrinkage(protocol.spec, protocol.sizes, found.unknown)
    return _labelled(protocol, matrix, np.zeros((0, *matrix.shape)), shrunk, 0)


def exact_information(
    protocol: Protocol, prior: np.ndarray, tol: float, seed: int, running: Running
) -> Information:
    """With as many simulated subjects as give every standard error a relative error of `tol`."""
    sample = Sample(protocol, tol, seed, running)
    protocol.check(running.threads)
    wanted, at_once = sample.first, int(np.clip(_EVENTS_AT_ONCE / protocol.events_each, *_SUBJECTS_AT_ONCE))
    with running.bar("information", unit=" subjects") as bar:
        while True:
            bar.total = wanted
            while len(sample) < 0.99 * wanted:
                sample.add(min(wanted - len(sample), at_once))
                bar.update(len(sample) - bar.n)
            mean = sample.information()
            shrunk = shrinkage(protocol.spec, sample.weights, sample.scored.unknown)
            found = _labelled(protocol, mean.matrix + prior, mean.errors, shrunk, len(sample))
            errors = (found.bse_mc_se / found.bse).fillna(0.0)
            if errors.max() <= tol:
                return found
            bias = _labelled(protocol, mean.matrix + prior, mean.bias[None], shrunk, 0).bse_mc_se / found.bse
            if bias.max() > 0.8 * tol and sample.draws < MOST_DRAWS:
                sample.refine()
                continue
            if wanted == sample.most:
                problem = (
                    f"After {len(sample):,} simulated subjects, the standard error of {errors.idxmax()} is "
                    f"known to {errors.max():.1%}, and not to tol={tol:g}. The study says very little of it."
                )
                warn(problem, ConvergenceWarning)
                return found
            growth = np.clip(1.2 * (errors.max() / tol) ** 2, 1.5, 8.0)
            wanted = min(int(growth * len(sample)), sample.most)
