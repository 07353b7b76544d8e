"""Predictions and any other expressions for individual subjects, with intervals from their weighted draws."""

from collections.abc import Iterator, Mapping, Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np
import pandas as pd

from ...arguments import one_of, whole_number
from ...binding.design import Design
from ...binding.needs import Reads
from ...errors import DataError, ModelError
from ...estimation.conditionals import Draws
from ...kernels.runner import ranges
from ...model.individuals import individual_parameters
from ...sampling.resampling import weighted_quantiles
from ...sampling.streams import branch, stream, streams, uniforms
from ...simulation.predict import on_rows
from ...simulation.predictor import People, Predictor, class_probabilities, row_predictor, typical_classes
from ..fitted import Fitted, tails

SUFFIXES = ("", "_mean", "_sd", "_lower", "_upper")  # the first is for the value at the conditional mode
MOST_DRAWS = 2**20
_DRAWS_OF_A_SET = 256  # of a posterior's parameters: with fewer, normalizing their weights would bias them
_NEGLIGIBLE = 30.0  # below a subject's largest log weight


def matched(fitted: Fitted, design: Design) -> tuple[np.ndarray, np.ndarray]:
    """Each subject's place in `fitted`, and those of its effects among the ones there; -1 for a new one.

    A new subject of a known site gets the place of another there, and of its effects only the site's.
    """
    known, new = fitted.design, _newcomers(fitted, design)
    sources = pd.Index(known.events.keys).get_indexer(design.events.keys)
    if (theirs := known.sites) and (ours := design.sites) and len(fitted.scored):
        site, column = theirs.labels.get_indexer(ours.labels)[ours.of_subject], ours.labels.name
        for subject in design.events.ids[~new & (site != theirs.of_subject[sources])]:
            raise DataError(f"Subject {subject} has another {column} in given= than in this table.")
        for subject in design.events.ids[site < 0]:
            raise DataError(
                f"Neither subject {subject} nor its {column} is in given=, so nothing is known of it."
            )
        sources = np.where(new, np.unique(theirs.of_subject, return_index=True)[1][site], sources)
    for subject in design.events.ids[sources < 0]:
        raise DataError(f"Subject {subject} is not in given=, so nothing is known of its effects.")
    places = np.full((len(sources), design.effect_counts.max()), -1)
    if len(fitted.scored):
        places[:, : len(design.between)] = np.arange(len(design.between))
        for subject, source in enumerate(sources if design.occasions else ()):
            place = {name: k for k, name in enumerate(known.effect_names(source))}
            names = design.effect_names(subject)
            places[subject, : len(names)] = [place.get(name, -1) for name in names]
        shared = [k for k, node in enumerate(design.between) if node.value.level]
        places[new] = np.where(np.isin(range(places.shape[1]), shared), places[new], -1)
    return sources, places


def _newcomers(fitted: Fitted, design: Design) -> np.ndarray:
    known = fitted.design
    sources = pd.Index(known.events.keys).get_indexer(design.events.keys)
    if known.sites and design.sites and not all("ID" in each.events.names for each in (known, design)):
        # Row numbers stand in for the IDs, so a namesake at another site is somebody else.
        site = known.sites.labels.get_indexer(design.sites.labels)[design.sites.of_subject]
        return (sources < 0) | (site != known.sites.of_subject[sources])
    return sources < 0


def most_likely(fitted: Fitted, design: Design) -> People:
    """The subjects of `design` at their conditional modes in `fitted`. What is new has effects of 0."""
    source, places = matched(fitted, design)
    effects = np.where(places < 0, 0.0, fitted.modes[source[:, None], places])
    classes = fitted.classes[source]
    if (new := _newcomers(fitted, design)).any():
        classes = np.where(new[:, None], typical_classes(design, fitted.values), classes)
    return People(fitted.values, np.arange(len(source)), effects[..., None], classes)


def conditional_draws(
    fitted: Fitted, design: Design, subjects: np.ndarray, draws: int, seed: int, room: Any = 0
) -> Iterator[Draws]:
    """Of these subjects of `design`, whose places the batches give. `matched` places the effects."""
    source, new = matched(fitted, design)[0], _newcomers(fitted, design)[subjects]
    target = np.zeros(len(fitted.everyone), np.int64)
    target[source[subjects[~new]]], room = subjects[~new], np.broadcast_to(room, len(subjects))
    if not new.all():
        for batch in fitted.posterior.batches(source[subjects[~new]], draws, seed, room[~new]):
            yield batch._replace(subjects=target[batch.subjects])
    if new.any() and (sites := fitted.posterior.sites(draws, seed)):
        count, shared = len(sites.given), [k for k, node in enumerate(design.between) if node.value.level]
        size = design.classes * -(-draws // count)
        classes = np.arange(count * size) % design.classes
        with np.errstate(divide="ignore"):
            prior = np.log(class_probabilities(design, fitted.values)[0])
        for own in subjects[new, None]:
            site = sites.given[0].of_subject[source[own]]
            effects = np.zeros((1, shared[-1] + 1, count * size))
            effects[:, shared] = sites.effects[site].repeat(size, axis=2)
            log_weights = sites.log_weights[site].repeat(size, axis=1) + prior[own][:, classes]
            yield Draws(own, effects, effects, classes + 1, log_weights, size * np.arange(count + 1), [])


class Individuals:
    """A predictor whose subjects take their effects from those with the same IDs in `fitted`.

    An occasion that the subject has not been observed on has effects from the population.
    """

    def __init__(self, fitted: Fitted, predictor: Predictor) -> None:
        self.fitted, self.predictor, self.design = fitted, predictor, predictor.design
        self.source, self.places = matched(fitted, self.design)

    def at_modes(self) -> np.ndarray:
        """The expressions (rows, expressions)."""
        return self.predictor(*most_likely(self.fitted, self.design), self.fitted.threads)[..., 0]

    def summaries(self, level: float, draws: int, seed: int, progress: bool = False) -> np.ndarray:
        """The expressions (rows, expressions, `SUFFIXES`)."""
        fitted, counts = self.fitted, self.predictor.runner.row_counts
        probabilities, draws = tails(level), whole_number("draws", draws, 16, MOST_DRAWS)
        seed = whole_number("seed", seed, -np.inf)
        found = self.at_modes()[..., None].repeat(len(SUFFIXES), axis=2)
        starts, wanted = np.cumsum(counts) - counts, counts > 0
        sets = fitted.each(draws // 16, seed)
        own = draws if len(sets) == 1 else _DRAWS_OF_A_SET
        room = 2 * counts[wanted] * found.shape[1] * len(sets)
        sources = [
            Individuals(one, self.predictor)._weighted(wanted, own, stream(seed, k) if k else seed, room)
            for k, one in enumerate(sets)
        ]
        with fitted.running(progress=progress).bar(
            "individuals", total=wanted.sum(), unit=" subjects"
        ) as bar:
            for batches in zip(*sources, strict=True):
                subjects = batches[0][0]
                values, log_weights = (
                    np.concatenate([batch[k] for batch in batches], axis=-1) for k in (1, 2)
                )
                parts = np.split(values, np.cumsum(counts[subjects])[:-1])
                with np.errstate(all="ignore"):
                    summaries = [
                        _summarize(*own, probabilities) for own in zip(parts, log_weights, strict=True)
                    ]
                found[ranges(starts[subjects], counts[subjects]), :, 1:] = np.concatenate(summaries)
                bar.update(len(subjects))
        return found

    def _weighted(self, wanted: np.ndarray, draws: int, seed: int, room: np.ndarray) -> Iterator[tuple]:
        """For some of the `wanted` subjects at a time: they, their values, and log weights that sum to 1."""
        fitted = self.fitted
        batches = (
            conditional_draws(fitted, self.design, np.flatnonzero(wanted), draws, seed, room)
            if len(fitted.scored)
            else self._priors(np.flatnonzero(wanted), draws)
        )
        for batch in batches:
            subjects = batch.subjects
            # Draws that count for nothing can lie where the solver fails, so the heaviest stands in for them.
            best = batch.log_weights.argmax(axis=1)[:, None]
            counting = batch.log_weights > batch.log_weights.max(axis=1, keepdims=True) - _NEGLIGIBLE
            picks = np.where(counting, np.arange(counting.shape[1]), best)
            known = np.take_along_axis(batch.effects, picks[:, None], axis=2)
            places, fresh = self.places[subjects], self._population(subjects, picks.shape[1], seed)
            effects = np.where(places[..., None] < 0, fresh, known[np.arange(len(known))[:, None], places])
            values = self.predictor(fitted.values, subjects, effects, batch.classes[picks], fitted.threads)
            log_weights = np.where(counting, batch.log_weights, -np.inf)
            yield subjects, values, log_weights - np.logaddexp.reduce(log_weights, axis=1, keepdims=True)

    def _priors(self, subjects: np.ndarray, draws: int) -> Iterator[Any]:
        """What stands for the conditional draws where nobody has a sample: each class, at its probability."""
        design = self.fitted.design
        classes, effects = np.arange(design.classes).repeat(draws), np.zeros((1, 1, design.classes * draws))
        with np.errstate(divide="ignore"):
            prior = np.log(class_probabilities(design, self.fitted.values)[0])
        for own in subjects[:, None]:
            yield SimpleNamespace(
                subjects=own,
                effects=effects,
                classes=classes + 1,
                log_weights=prior[self.source[own]][:, classes],
            )

    def _population(self, subjects: np.ndarray, draws: int, seed: int) -> Any:
        from scipy.special import ndtri

        if (self.places[subjects] >= 0).all():
            return 0.0
        keys = branch(streams(self.design.events.keys[i] for i in subjects), stream(seed, "new occasions"))
        z = ndtri(uniforms(keys, self.places.shape[1], draws, 1, qmc=True))
        return self.design.effects_of(self.design.coordinates.of(self.fitted.values), subjects, z)


def _summarize(values: np.ndarray, log_weights: np.ndarray, probabilities: list[float]) -> np.ndarray:
    """The mean, sd and quantiles of values (..., draws), along a new last axis."""
    weights = np.exp(log_weights - log_weights.max())
    weights /= weights.sum()
    mean = values @ weights
    sd = np.sqrt((values - mean[..., None]) ** 2 @ weights)
    quantiles = weighted_quantiles(np.moveaxis(values, -1, 0), log_weights, probabilities)
    return np.stack([mean, sd, *quantiles], axis=-1)


def _columns(names: Sequence[str], summaries: np.ndarray) -> dict[str, np.ndarray]:
    labels = [name + suffix for name in names for suffix in SUFFIXES]
    for label in pd.Index(labels)[pd.Index(labels).duplicated()]:
        raise ModelError(f"Two columns would be named {label!r}. Rename the expression.")
    return dict(zip(labels, summaries.reshape(len(summaries), len(labels)).T, strict=True))


def predict(
    fitted: Fitted,
    data: Any,
    given: Fitted | None,
    outputs: Mapping | None,
    level: float,
    draws: int,
    seed: int,
    progress: bool = True,
    **reading: Any,
) -> pd.DataFrame:
    named = fitted.checked(outputs)
    for name in {"PRED", "IPRED"} & set(named):
        raise ModelError(f"Two columns would be named {name!r}. Rename the expression.")
    reads: Reads = "prediction" if given else "typical"
    design = (given or fitted).design_for(data, list(named.values()), reads, **reading)
    predictor = row_predictor(design, list(named.values()))
    columns = dict(zip(["PRED", *named], predictor.typical(fitted.values, fitted.threads).T, strict=True))
    if given is not None:
        summaries = Individuals(given, predictor).summaries(level, draws, seed, progress)
        columns = {"PRED": columns["PRED"]} | _columns(["IPRED", *named], summaries)
    return on_rows(design, predictor.events, columns)


def individuals(
    fitted: Fitted,
    outputs: Mapping | None,
    at: str,
    level: float,
    draws: int,
    seed: int,
    progress: bool = True,
) -> pd.DataFrame:
    """The individual parameters and outputs, as they are on each subject's first or last row."""
    one_of("at", at, ("first", "last"))
    named = individual_parameters(fitted.spec, fitted.design.is_constant) | fitted.checked(outputs)
    design = fitted.design_for(None, list(named.values()))
    events, ids = design.events, design.events.ids.rename("ID")
    if not named:
        return pd.DataFrame(index=ids)
    # A subject without a row of EVID 0 or 2 still has parameters, so its doses serve.
    has_rows = np.logical_or.reduceat(events.reported, events.start[:-1])
    rows = np.flatnonzero(events.reported | ~has_rows[design.subject])
    edges = np.searchsorted(rows, events.start)
    case = np.full(len(events.time), -1)
    case[rows[edges[:-1] if at == "first" else edges[1:] - 1]] = 0
    predictor = Predictor(design, [list(named.values())], case)
    summaries = Individuals(fitted, predictor).summaries(level, draws, seed, progress)
    return pd.DataFrame(_columns(list(named), summaries), index=ids)
