"""Simulated observations for the rows of a table."""

from collections.abc import Mapping
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd

from ..binding.design import Design
from ..binding.needs import column_name
from ..data.names import fold
from ..errors import DataError, ModelError
from ..kernels.threads import pieces
from ..model.blocks import DV
from ..model.distributions import Distribution, LogDensity, TimeToEvent
from ..model.expression import Expr, walk
from ..model.functions import UNDEFINED
from ..sampling.streams import branch, stream
from .chances import chances, row_places
from .events.hazards import PROBES, Hazard, Occurrences, at_times
from .events.terminal import History
from .feedback import Arguments, Feedback
from .limits import MAX_VALUES, checked_size
from .people import Population
from .predictor import People, Predictor, Together, row_predictor
from .running import ALONE, Running
from .values import Rows


class Drawn(NamedTuple):
    dv: np.ndarray  # (scored events, replicates)
    occurrences: Occurrences
    shown: np.ndarray  # (the simulator's `rows`, IPRED and what else it shows, replicates)
    people: People


class Outlook(NamedTuple):
    """What the model says on some rows, before their DV is drawn."""

    rows: np.ndarray  # places among the simulator's `rows`
    noise: np.ndarray  # (rows, replicates)
    arguments: dict[int, Arguments]  # of each endpoint's distribution, on its scored rows
    shown: np.ndarray


def has_sampler(distribution: Distribution) -> bool:
    return not isinstance(distribution, LogDensity) or "sampler" in distribution.arguments


def reads_given_dv(design: Design) -> str | None:
    """The column of observations, if the model reads it as a covariate where it is to be simulated."""
    spec = design.spec
    wanted = [x for d in spec.distributions if has_sampler(d) for x in d.arguments.values()]
    read = (column_name(x) for x in walk([*spec.dynamics(), *wanted]) if x.op in ("column", "matches"))
    return next((name for name in read if fold(name) == "DV" or name == design.events.names.get("DV")), None)


class Simulator:
    """Draws DV at the scored events of a design. Values are never censored, but LIMIT may truncate them.

    For time to event, DV is 1 if an event came since the endpoint's previous row, and NaN once the
    subject is no longer at risk. An endpoint without a sampler has NaN.

    Without `redraw`, people for whom the model is undefined are an error. For a check against the design's
    own data, effects are drawn given each subject's observed terminal events, other than those of the
    endpoint that is `checked`. None ignores them, as a new trial must.

    With `shown`, the prediction and those expressions are evaluated too, on every row of the table.
    """

    def __init__(
        self,
        design: Design,
        redraw: bool = False,
        checked: int | None = -1,
        shown: Mapping[str, Expr] | None = None,
    ) -> None:
        self.design, self.redraw, events = design, redraw, design.events
        distributions = design.spec.distributions
        if not events.scored.any():
            raise DataError("The table has no observation to simulate: no row has EVID 0 and MDV 0.")
        if name := reads_given_dv(design):
            raise ModelError(
                f"The model reads the column {name}, or values kept from it, which simulating overwrites. "
                "For an earlier observation, write nl.previous(nl.dv)."
            )
        present = np.unique(events.endpoint[events.scored]).tolist()
        self._drawn = {
            number: distributions[number] for number in present if has_sampler(distributions[number])
        }
        self._wanted = [d.needed() if number in self._drawn else {} for number, d in enumerate(distributions)]
        self._width = 0 if shown is None else 1 + len(shown)
        self._feedback: dict[int, tuple[Feedback, list[int]]] = {}
        # The last case is for rows of no endpoint, which only what is shown has.
        predictions = [d.prediction() for d in distributions] + [UNDEFINED] * (shown is not None)
        self.cases = [
            self._case(number, [] if shown is None else [prediction, *shown.values()])
            for number, prediction in enumerate(predictions)
        ]
        read = events.scored if shown is None else events.is_row
        self.case = np.where(read, np.where(events.reported, events.endpoint, -1) % len(predictions), -1)
        self.tolerance = 1e-6 if shown is None else 1e-7
        self._predictor = (Predictor if shown is None else Together)(
            design, self.cases, self.case, self.tolerance
        )
        self._hazards = {
            n: Hazard(design, n, d) for n, d in self._drawn.items() if isinstance(d, TimeToEvent)
        }
        self.events, self.rows = np.flatnonzero(events.scored), self._predictor.events
        self._endpoint = np.where(events.scored, events.endpoint, -1)[self.rows]
        self._places = np.zeros(len(self.rows), np.uint64)
        self._places[self._endpoint >= 0] = row_places(design, self.events)
        self._history = None if checked is None else History(design, checked)

    def _case(self, number: int, shown: list[Expr]) -> list[Expr]:
        """What the kernel computes: `shown`, then what the draws need. It cannot know the drawn values."""
        needed = self._wanted[number] if number in self._drawn else {}
        later = [k for k, root in enumerate(shown) if _rests_on_dv(root)]
        parts = list(needed.values())
        if needed and (later or any(map(_rests_on_dv, parts))):
            self._feedback[number] = Feedback(needed, [shown[k] for k in later]), later
            parts = self._feedback[number][0].parts
        return [UNDEFINED if k in later else root for k, root in enumerate(shown)] + parts or [UNDEFINED]

    def draw(
        self, values: np.ndarray, replicates: int, seed: int, running: Running = ALONE, exact: bool = False
    ) -> Drawn:
        """`values` are all parameters, or a set for each replicate. `exact` event times change no draw."""
        replicates = checked_size(replicates, len(self.design.events.time), MAX_VALUES)
        population = Population(self.design, values, replicates, seed, self.redraw, history=self._history)
        return self.observe(population, running, exact)

    def observe(self, population: Population, running: Running, exact: bool) -> Drawn:
        design, runner, draws = self.design, self._predictor.runner, population.draws
        rows = sum(
            (hazard.predictor.runner.row_counts for hazard in self._hazards.values()), runner.row_counts
        )
        memory = ((4 + self._width) * rows + design.effect_counts) * draws
        parts = pieces(100.0 * np.diff(design.events.start) * draws, memory)
        piece = partial(self._piece, population, self.sides(np.atleast_2d(population.values)[0]), exact)
        dv, found, shown, people = zip(*running.map(piece, parts, "simulating"), strict=True)
        everyone = People(population.values, *map(np.concatenate, list(zip(*people, strict=True))[1:]))
        return Drawn(np.concatenate(dv), Occurrences.joined(found), np.concatenate(shown), everyone)

    def people(self, population: Population, running: Running) -> People:
        """Those that `observe` would simulate."""
        if population.redraws:
            return self.observe(population, running, exact=False).people
        everyone = slice(0, len(self.design.events.ids))
        return population.tried(everyone, population.keys(everyone), lambda *_: (None, np.zeros(0)))[0]

    def shown_at(self, people: People, when: Occurrences) -> np.ndarray:
        """What is shown (times, expressions), at times between the rows."""
        parts = [when.take(slice(first, first + PROBES)) for first in range(0, len(when.time), PROBES)]
        found = [at_times(self.design, self.cases, self.case[part.row], people, part) for part in parts]
        return np.concatenate(found)[:, : self._width]

    def sides(self, values: np.ndarray) -> np.ndarray:
        """For each event, 1 if it is truncated to above its LIMIT, -1 if to below, and 0 if not at all."""
        design, events = self.design, self.design.events
        cut = events.scored & ~np.isnan(events.limit) & events.truncate
        told = np.array([not getattr(d, "sided_by_prediction", False) for d in design.spec.distributions])
        sides = np.where(events.dv < events.limit, -1, 1) * cut
        unknown = cut & np.isnan(events.dv) & told[events.endpoint]
        if unknown.any():
            predictor = row_predictor(design, [])
            prediction = predictor.typical(values, 1)[unknown[predictor.events], 0]
            sides[unknown] = np.where(prediction < events.limit[unknown], -1, 1)
            alike = pd.Series(sides[unknown]).groupby([events.endpoint[unknown], events.limit[unknown]])
            for event in np.flatnonzero(unknown)[alike.transform("nunique") > 1]:
                raise DataError(
                    f"{design.place(event)}: predictions lie on both sides of this LIMIT, so the side "
                    "to keep is unclear. Give the rows any DV on that side."
                )
        return sides

    def _piece(self, population: Population, sides: np.ndarray, exact: bool, part: slice) -> Drawn:
        design, replicates, keys = self.design, population.replicates, population.keys(part)
        rows = np.arange(*np.searchsorted(self.rows, design.events.start[[part.start, part.stop]]))
        owner, endpoint = design.subject[self.rows[rows]] - part.start, self._endpoint[rows]
        noise = self.noise(rows, keys[owner], replicates)

        def trial(people: People, last: bool) -> tuple[Outlook, np.ndarray]:
            found, memory = self._predictor(*people, strict=last), self.blank(len(keys), replicates)
            outlook = self.read(rows, found, noise, sides, owner, memory)
            return outlook, self.undefined(outlook, owner, len(keys))

        people, outlook = population.tried(part, keys, trial)
        dv, occurrences = self.sample(outlook, sides), []
        for number, hazard in self._hazards.items():
            own, goes_on = endpoint == number, hazard.repeated or design.events.own_clocks
            occurrences.append(hazard.draw(branch(keys, stream("hazard", number)), people, exact))
            dv[own] = self._indicators(self.rows[rows[own]], occurrences[-1], replicates, goes_on)
        return Drawn(dv[endpoint >= 0], Occurrences.joined(occurrences), outlook.shown, people)

    def noise(self, rows: np.ndarray, keys: np.ndarray, replicates: int) -> np.ndarray:
        """For these of `rows`, each with its subject's key."""
        return chances(branch(keys, self._places[rows]), replicates)

    def blank(self, subjects: int, replicates: int) -> dict[int, np.ndarray]:
        """The memory of subjects who have had no row."""
        return {number: own.blank(subjects, replicates) for number, (own, _) in self._feedback.items()}

    def read(
        self,
        rows: np.ndarray,
        found: np.ndarray,
        noise: np.ndarray,
        sides: np.ndarray,
        owner: np.ndarray,
        memory: dict[int, np.ndarray],
    ) -> Outlook:
        """From what the kernel `found`. Arguments may rest on what `noise` draws, and on `memory`."""
        shown, arguments = found[:, : self._width].copy(), {}
        for number, distribution in self._drawn.items():
            own = np.flatnonzero(self._endpoint[rows] == number)
            parts = found[own, self._width :]
            if number in self._feedback:
                feedback, later = self._feedback[number]
                draw = Rows(self.design, distribution, self.rows[rows[own]], noise[own], sides).fed_back
                arguments[number], values = feedback(parts, owner[own], draw, memory[number])
                shown[own[:, None], np.array(later, np.int64)] = values
            else:
                arguments[number] = dict(zip(self._wanted[number], parts.swapaxes(0, 1), strict=False))
        return Outlook(rows, noise, arguments, shown)

    @np.errstate(all="ignore")
    def undefined(self, outlook: Outlook, owner: np.ndarray, subjects: int) -> np.ndarray:
        """The people (subjects, replicates) who have no distribution on some row."""
        found = np.zeros((subjects, outlook.noise.shape[1]), bool)
        for number, arguments in outlook.arguments.items():
            valid = [holds for _, holds, _ in self._drawn[number].requirements(arguments)]
            for holds in [arguments["hazard"] >= -1e-9] if number in self._hazards else valid:
                row, replicate = np.nonzero(~holds)
                found[owner[self._endpoint[outlook.rows] == number][row], replicate] = True
        return found

    def sample(self, outlook: Outlook, sides: np.ndarray) -> np.ndarray:
        """DV on the outlook's rows; NaN for events, and on rows that are not scored."""
        dv = np.full(outlook.noise.shape, np.nan)
        for number in outlook.arguments.keys() - self._hazards.keys():
            own = self._endpoint[outlook.rows] == number
            rows = Rows(
                self.design, self._drawn[number], self.rows[outlook.rows[own]], outlook.noise[own], sides
            )
            dv[own] = rows.drawn(outlook.arguments[number])
        return dv

    def _indicators(
        self, events: np.ndarray, found: Occurrences, replicates: int, repeated: bool
    ) -> np.ndarray:
        dv = np.zeros((len(events), replicates))
        dv[np.searchsorted(events, found.row), found.replicate] = 1
        if not repeated:
            subject, earlier = self.design.subject[events], dv.cumsum(axis=0) - dv
            dv[earlier > earlier[np.searchsorted(subject, subject)]] = np.nan
        return dv


def _rests_on_dv(root: Expr) -> bool:
    return any(node is DV for node in walk([root]))
