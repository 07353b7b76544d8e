"""From a model, a table and a prior to equally weighted draws, their effective sizes, and the evidence."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..errors import ModelError
from ..estimation.estimate import Problem
from ..estimation.settings import Settings
from ..model.specification import Specification
from ..priors.drawing import log_mass
from ..sampling.skewed import SkewedMixture
from ..sampling.streams import stream
from .individuals import can_chain
from .modes import modes
from .regions import by_chains
from .sampler import POOR, Drawn, Sampler
from .space import Space
from .target import Target

FEWEST_DRAWS, MOST_DRAWS = 100, 100_000
_MANY, _PROBE = 30, 64  # parameters, and the draws that try the first proposal for so many
_PROMISING = 14  # of those are effective if a `POOR` share of many would be: few miss the heavy weights
_BLOCK = 3  # correlations, which can explain poor pilots
_PATIENCE = 5  # pilots, before chains take over from a poor proposal
_TOL = 0.3  # of -2 log L at an anchor, for 200 subjects. The ODE solver gets a tenth of it
_MASS_ERROR = 0.1


@dataclass(frozen=True)
class Sample:
    """Everything that sampling found, as plain values."""

    values: np.ndarray  # (rows, all parameters). Rows that are alike stand together
    ess: np.ndarray  # NaN for a fixed parameter
    log_evidence: float
    log_evidence_se: float
    problems: list[str]  # reasons not to trust it
    evaluations: int  # of the likelihood
    pareto_index: float
    remarks: list[str]


def for_sampling(settings: Settings) -> Settings:
    """The exact method needs only rough likelihoods, and its own proposals."""
    own: dict[str, Any] = {"proposal": None, "scheme": "N3", "draws": None, "qmc": True}
    return replace(settings, tol=_TOL, **own) if settings.method == "is" else settings


def sample(
    spec: Specification,
    data: Any,
    start: np.ndarray,
    settings: Settings,
    wanted: int,
    threads: int | None,
    client: Any,
    progress: bool,
) -> tuple[Sample, Any]:
    """Also the table as it was read."""
    if not spec.free_names:
        raise ModelError(
            "Every parameter is fixed, so there is nothing to sample. model.loglike gives the evidence."
        )
    problem = Problem(spec, data, start, for_sampling(settings), threads)
    coordinates = problem.design.coordinates
    space = Space.of_problem(problem, coordinates.free)
    with problem.naming_rows():
        peaks, top, problems = modes(problem, space)
        target = Target(problem, space, peaks.parts[0], top.state, threads, client)
        drawn = _drawn(target, peaks, wanted, settings.seed, progress)
        sources = np.random.default_rng(stream(settings.seed, "order")).permutation(drawn.sources.max() + 1)
        order = np.argsort(sources[drawn.sources], kind="stable")
        values, ess = coordinates.values(space.x(drawn.points[order])), np.full(len(start), np.nan)
    ess[space.places], problems = drawn.ess, problems + drawn.problems
    if drawn.ess.min() < wanted:
        problems.append(
            f"{drawn.evaluations:,} likelihoods gave {drawn.ess.min():,.0f} effective draws, "
            f"and not {wanted:,}"
        )
    mass, mass_se = log_mass(settings.prior, spec)
    if not (mass > -np.inf and mass_se < _MASS_ERROR):
        problems.append("the evidence is unknown, since almost none of the prior lies where the model allows")
    evidence = drawn.log_integral - mass, float(np.hypot(drawn.log_integral_se, mass_se))
    found = Sample(values, ess, *evidence, problems, drawn.evaluations, drawn.pareto_index, drawn.remarks)
    return found, problem.design.events.frame


def _drawn(target: Target, peaks: SkewedMixture, wanted: int, seed: int, progress: bool) -> Drawn:
    """By importance sampling, unless pilots find no proposal that is good enough."""
    sampler, size = Sampler(target, peaks, seed, progress), len(target.space.places)
    pilot = max(400, 12 * size, wanted // 8)
    # A small model's poor pilots may have met mass that chains would miss, and only the weights show that.
    few = size < _MANY
    suits = not few or len(target.space.coordinates.angles) >= _BLOCK or not len(target.moving)
    if not (suits and can_chain(target.estimator(peaks.parts[0]))):
        return sampler.until(wanted, sampler.adapt(pilot, wanted))
    # Few draws cannot teach a proposal of many parameters, so the first must be nearly right.
    hopeful = few or sampler.run(_PROBE, "probe").ess > _PROMISING
    if hopeful and (share := sampler.adapt(pilot, wanted, _PATIENCE if few else 1)) > POOR:
        return sampler.until(wanted, share)
    drawn = by_chains(target, peaks, wanted, seed, progress)
    return drawn._replace(evaluations=drawn.evaluations + sampler.evaluations)
