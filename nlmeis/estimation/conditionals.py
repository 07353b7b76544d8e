"""Each subject's effects given its data, at one set of parameter values, as weighted draws."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from ..binding.cohort import Cohort
from ..binding.sites import refuse_level
from ..binding.study import COHORT_SIZE
from ..errors import DataError, ModelError
from ..kernels.frame import FIELDS
from ..sampling.streams import branch, group_bounds, stream
from .estimate import Problem
from .evaluation import report
from .integrals.drawing import drawn_from, log_normal_density, unit_keys
from .integrals.plan import Plan, shares
from .levels.draws import SiteDraws, site_draws
from .levels.nested import Nested
from .methods.exact import Exact
from .parallel.workers import Workers

GROUPS = 16
_NUMBERS = 2_000_000  # of memory for one batch
_LEFT_OUT_ERROR = 0.01  # of each log likelihood without a row


class Draws(NamedTuple):
    """Of some subjects that have equally many effects. In a mixture, each class gets the draws asked for."""

    subjects: np.ndarray  # their places in the design
    effects: np.ndarray  # (subjects, d, draws), in the order of `Design.layout`
    z: np.ndarray
    classes: np.ndarray  # (draws,), from 1
    log_weights: np.ndarray  # (subjects, draws); without a level, their mean estimates the likelihood
    bounds: np.ndarray  # of independent groups of draws
    pointwise: list[np.ndarray]  # if asked for, each subject's log densities (scored rows, draws)


class Conditionals:
    """Holds one adapted proposal for each subject and class. Draws are made as they are needed."""

    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        with problem.naming_rows():
            self.result = problem.method().result(problem.x, None)
        self._frozen = self.result.frozen
        self._plans: list[Plan] = self._frozen.plans

    def sites(self, draws: int, seed: int) -> SiteDraws | None:
        """The draws of the sites that go with as many of each subject. None without a level."""
        likelihood = self.problem.likelihood
        if not isinstance(likelihood, Nested):
            return None
        with self.problem.naming_rows():
            return site_draws(likelihood, self._frozen, draws // GROUPS, seed)

    def batches(
        self, subjects: np.ndarray, draws: int, seed: int, numbers: Any = 0, pointwise: bool = False
    ) -> Iterator[Draws]:
        """Draws for `subjects`, in batches that leave the caller room for `numbers` per subject and draw.

        `draws` is rounded up to whole groups. A subject's draws do not depend on which others are drawn.
        """
        sites = self.sites(draws, seed)
        groups = GROUPS * (len(sites.given) if sites else 1)
        draws = -(-draws // groups) * groups
        room = np.zeros(len(self.problem.design.events.ids))
        room[subjects] = numbers
        for cohort, plan in zip(self.problem.study.cohorts, self._plans, strict=True):
            members = np.flatnonzero(np.isin(cohort.subjects, subjects))
            if not len(members):
                continue
            sizes = room[cohort.subjects] + 4 * cohort.dim + 4 + pointwise * 3 * cohort.runner.row_counts
            load = np.cumsum(sizes[members]) * draws * cohort.roles.classes // _NUMBERS
            with np.errstate(all="ignore"):
                plans = [given.plan(cohort, plan)[1] for given in sites.given] if sites else []
            for part in np.split(members, np.flatnonzero(np.diff(load)) + 1):
                with np.errstate(all="ignore"):
                    batch = (
                        self._with_sites(cohort, plans, sites, part, draws // len(plans), seed)
                        if sites
                        else self._draw(cohort, plan, part, draws, seed, pointwise)
                    )
                yield batch

    def _with_sites(
        self, cohort: Cohort, plans: list[Plan], sites: SiteDraws, members: np.ndarray, draws: int, seed: int
    ) -> Draws:
        """A group of draws for each draw of the site, whose weight the group shares out."""
        found = [
            self._draw(cohort, plan, members, draws, stream(seed, k), False) for k, plan in enumerate(plans)
        ]
        site, size = sites.given[0].of_subject[cohort.subjects[members]], len(found[0].classes)
        log_weights = np.stack([group.log_weights for group in found], axis=1)
        log_weights += (sites.log_weights[site] - np.logaddexp.reduce(log_weights, axis=2))[..., None]
        place = (cohort.occasions < 0).sum()

        def joined(name: str) -> np.ndarray:
            own = np.concatenate([getattr(group, name) for group in found], axis=2)
            return np.hstack(
                [own[:, :place], getattr(sites, name)[site].repeat(size, axis=2), own[:, place:]]
            )

        return found[0]._replace(
            effects=joined("effects"),
            z=joined("z"),
            classes=np.tile(found[0].classes, len(found)),
            log_weights=np.fmax(log_weights, -np.inf).reshape(len(members), -1),
            bounds=size * np.arange(len(found) + 1),
        )

    def _draw(
        self, cohort: Cohort, plan: Plan, members: np.ndarray, draws: int, seed: int, pointwise: bool
    ) -> Draws:
        position, classes, units = plan.position, cohort.roles.classes, cohort.units(members)
        keys = unit_keys(cohort, stream(seed, "posterior"))[units]
        z, log_density = drawn_from(cohort, plan, units, keys, draws, GROUPS)

        def joined(values: np.ndarray) -> np.ndarray:
            """From (units, k, draws) to (subjects, k, draws of all classes), group by group."""
            shape = len(values) // classes, values.shape[1]
            grouped = values.reshape(shape[0], classes, shape[1], GROUPS, draws // GROUPS)
            return grouped.transpose(0, 2, 3, 1, 4).reshape(*shape, classes * draws)

        rows = []
        if pointwise:
            output = cohort.run(position, units, z, readout=1)
            log_h = output.totals[:, 0]
            for own in np.split(output.rows[:, 0], output.row_start[classes:-1:classes]):
                rows.append(joined(own.reshape(classes, len(own) // classes, draws))[0])
        else:
            log_h = cohort.log_integrand(position, units, z)
        log_prior = position.log_prior[units, None] + np.log(classes)
        log_weights = log_h + log_normal_density(z) - log_density + log_prior
        # The likelihood has already refused failed draws that could matter.
        log_weights = joined(np.where(np.isnan(log_weights), -np.inf, log_weights)[:, None])[:, 0]
        z = joined(z)
        labels = np.tile(np.repeat(np.arange(1, classes + 1), draws // GROUPS), GROUPS)
        bounds = group_bounds(classes * draws, GROUPS)
        effects = position.mapping[len(position.mapping) - cohort.dim :] @ z
        return Draws(cohort.subjects[members], effects, z, labels, log_weights, bounds, rows)

    def curvature(self, subject: int) -> np.ndarray:
        """Of the log density of z, at the highest mode of the subject's most probable class."""
        number, member = _locate(self.problem, subject)
        cohort, plan = self.problem.study.cohorts[number], self._plans[number]
        assert plan.weights is not None
        units, share = (
            cohort.units(np.array([member])),
            shares(cohort, plan.weights.log_mean + plan.position.log_prior)[1],
        )
        return plan.modes.curvature[units[share[units].argmax()]]

    def without_rows(
        self, subjects: np.ndarray, rows: np.ndarray, done: Callable[[int], Any]
    ) -> tuple[np.ndarray, np.ndarray]:
        """The log likelihood of each of `subjects` without that one of its scored `rows`, and its variance.

        Each is a new integral, with its own modes and its own proposal. `done` is told of progress.
        """
        llf, variance = np.empty((2, len(subjects)))
        for cohort in self.problem.study.cohorts:
            own, order = np.flatnonzero(np.isin(subjects, cohort.subjects)), np.argsort(cohort.subjects)
            for first in range(0, len(own), COHORT_SIZE):
                part = own[first : first + COHORT_SIZE]
                members = order[np.searchsorted(cohort.subjects, subjects[part], sorter=order)]
                problem, copies = self.problem, _without_rows(cohort, members, rows[part])
                study = replace(problem.study, cohorts=[copies])
                likelihood = replace(problem.likelihood, study=study, workers=Workers([copies]))
                settings = replace(problem.settings, tol=2 * _LEFT_OUT_ERROR * len(part) ** 0.5)
                with problem.naming_rows():
                    (found,) = likelihood.map(
                        report, Exact(likelihood, settings).result(problem.x, None).frozen
                    )[1]
                llf[part], variance[part] = found.llf, found.variance
                done(len(part))
        return llf, variance


def _without_rows(cohort: Cohort, members: np.ndarray, rows: np.ndarray) -> Cohort:
    """A copy of each of `members`, in which one row is no longer scored."""
    runner = cohort.runner.take(members)
    table = runner.table.copy()
    scored = np.flatnonzero(runner.is_read)[np.cumsum(runner.row_counts) - runner.row_counts + rows]
    table[scored, FIELDS.index("case")] = -1.0
    return replace(
        cohort,
        runner=replace(runner, table=table),
        subjects=cohort.subjects[members],
        ids=cohort.ids[members],
        keys=branch(cohort.keys[members], rows),
        constants={name: values[members] for name, values in cohort.constants.items()},
    )


def subject_place(problem: Problem, subject: Any) -> int:
    """Where the subject with this ID stands in the design."""
    ids = problem.design.events.ids
    if subject not in ids:
        raise DataError(f"The data have no subject {subject!r}.")
    return ids.get_loc(subject)


def _locate(problem: Problem, subject: int) -> tuple[int, int]:
    """A subject's cohort, and its place there."""
    cohorts = problem.study.cohorts
    number = next(number for number, cohort in enumerate(cohorts) if subject in cohort.subjects)
    return number, int((cohorts[number].subjects == subject).argmax())


def integrand(problem: Problem, subject: int) -> Callable[[Any], np.ndarray]:
    """One subject's log h(z) at points (M, d), summed over the classes of a mixture."""
    refuse_level(problem.design.spec, "a subject's likelihood is no integral of its own")
    number, member = _locate(problem, subject)
    cohort = problem.study.cohorts[number]
    units = np.flatnonzero(cohort.owner == member)
    position = cohort.position(problem.x, 1e-8)

    def log_h(z: Any) -> np.ndarray:
        z = np.asarray(z, float)
        if z.ndim != 2 or z.shape[1] != cohort.dim:
            raise ModelError(f"z must have the shape (M, {cohort.dim}), not {z.shape}.")
        points = np.broadcast_to(z.T, (len(units), *z.T.shape))
        with np.errstate(invalid="ignore"):
            return np.logaddexp.reduce(
                cohort.log_integrand(position, units, points) + position.log_prior[units, None]
            )

    return log_h
