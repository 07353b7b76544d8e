"""Any expressions of a model, on the rows of a table, at given parameters and effects."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..binding.design import Design, fault_of
from ..binding.shifts import per_unit
from ..errors import ModelError
from ..kernels.convoy import Convoy, Lanes
from ..kernels.convoy_kernel import ConvoyProgram
from ..kernels.lanes import WIDTH
from ..kernels.runner import Runner
from ..kernels.threads import in_threads, pieces
from ..model.expression import Expr, walk
from ..model.functions import UNDEFINED


class People(NamedTuple):
    """Subjects at given parameters and effects, as `Predictor` takes them."""

    values: np.ndarray
    subjects: np.ndarray
    effects: np.ndarray
    classes: np.ndarray


class Predictor:
    """`cases` lists, for each kind of row, the model's expressions to evaluate there.

    `case` gives each event's kind, or -1 to pass it over. Results have a row for each of `events`.
    """

    def __init__(
        self, design: Design, cases: Sequence[Sequence[Expr]], case: np.ndarray, tolerance: float = 1e-8
    ) -> None:
        self.design, self.tolerance = design, tolerance
        lowered = [design.system.lower(expressions) for expressions in cases]
        self.runner = design.runner([[], lowered], case)
        self.events = np.flatnonzero(case >= 0)

    def __call__(
        self,
        values: np.ndarray,
        subjects: np.ndarray,
        effects: np.ndarray,
        classes: np.ndarray,
        threads: int = 1,
        strict: bool = True,
    ) -> np.ndarray:
        """The expressions (the subjects' rows, expressions, draws).

        `values` are all parameters, and broadcast to (subjects, draws, parameters). `effects` is (subjects,
        most effects, draws), in the order of `Design.layout`. `classes` count from 1, and broadcast to
        (subjects, draws). Draws that cannot be solved are an error if `strict`, and otherwise NaN.
        """
        design, runner, draws = self.design, self.runner, effects.shape[2]
        size = len(design.parameter_inputs) + 1 + effects.shape[1]
        classes = np.broadcast_to(classes, (len(subjects), draws))
        by_subject = values.ndim == 3 and len(values) > 1

        def piece(part: slice) -> np.ndarray:
            points = _inputs(design, values[part] if by_subject else values, effects[part], classes[part])
            base = np.zeros((len(points), 1, size))
            output = runner.run(subjects[part], points, np.eye(size), base, self.tolerance, readout=1)
            if output.faults.any() and not strict:
                failed = output.faults.repeat(runner.row_counts[subjects[part]], axis=0) > 0
                return np.where(failed[:, None], np.nan, output.rows)
            _refuse(design, runner, output.faults)
            return output.rows.copy()

        lanes = max(draws, WIDTH)
        memory = lanes * (size + runner.row_counts[subjects] * max(map(len, runner.program.readouts[1])))
        return np.concatenate(in_threads(piece, pieces(runner.cost[subjects] * lanes, memory), threads))

    def typical(self, values: np.ndarray, threads: int) -> np.ndarray:
        """The expressions (rows, expressions) of the `typical_people`."""
        return self(*typical_people(self.design, values), threads)[..., 0]


def row_predictor(design: Design, expressions: Sequence[Expr]) -> Predictor:
    """The prediction and then `expressions`, at each row with EVID 0 or 2."""
    # The last case is for rows of no endpoint, whose number is -1.
    predictions = [*(distribution.prediction() for distribution in design.spec.distributions), UNDEFINED]
    case = np.where(design.events.reported, design.events.endpoint % len(predictions), -1)
    return Predictor(design, [[prediction, *expressions] for prediction in predictions], case)


def typical_people(design: Design, values: np.ndarray) -> People:
    """Everybody at effects of 0, in the `typical_classes`."""
    effects = np.zeros((len(design.events.ids), design.effect_counts.max(), 1))
    return People(values, np.arange(len(effects)), effects, typical_classes(design, values))


def typical_classes(design: Design, values: np.ndarray) -> np.ndarray:
    """The class (subjects, 1) that is most probable before any observation, from 1."""
    return 1 + class_probabilities(design, values)[0].argmax(axis=1, keepdims=True)


def class_probabilities(design: Design, values: np.ndarray, part: slice = slice(None)) -> np.ndarray:
    """Each subject's prior probability of each class: (sets of `values`, subjects, classes)."""
    roots, values = design.class_probabilities(), np.atleast_2d(values)
    constants = {name: column[part] for name, column in design.constants.items()}
    ids = design.events.ids[part]
    found = per_unit(walk(roots), values, design.spec.names, constants, 1)
    shape = (len(values), len(ids), 1)
    probabilities = np.concatenate([np.broadcast_to(found[root], shape) for root in roots], axis=2)
    valid = (probabilities >= -1e-12).all(axis=(0, 2))  # the last is 1 less the others, which rounds
    if not valid.all():
        raise ModelError(
            f"Subject {ids[valid.argmin()]}: at these parameter values, the probabilities of the classes are "
            "not between 0 and 1."
        )
    return np.maximum(probabilities, 0)


class Together:
    """As `Predictor`, for simulated people: subjects with the same schedule share the kernel's lanes."""

    def __init__(
        self,
        design: Design,
        cases: Sequence[Sequence[Expr]],
        case: np.ndarray,
        tolerance: float,
        kind: type[ConvoyProgram] = ConvoyProgram,
    ) -> None:
        self.design, self.tolerance, self.events = design, tolerance, np.flatnonzero(case >= 0)
        lowered = [design.system.lower(expressions) for expressions in cases]
        self.convoy = Convoy.of(design.runner([[], lowered], case, kind=kind))
        self.runner = self.convoy.runner

    def lanes(
        self, values: np.ndarray, subjects: np.ndarray, effects: np.ndarray, classes: np.ndarray
    ) -> Lanes:
        return self.convoy.lanes(subjects, _inputs(self.design, values, effects, classes))

    def __call__(
        self, *people: np.ndarray, threads: int = 1, strict: bool = True, threshold: float = np.inf
    ) -> np.ndarray:
        lanes = self.lanes(*people)
        rows, faults, _ = self.convoy.run(lanes, self.tolerance, threads, threshold)
        if strict or not faults.any():
            return self.checked(rows, faults)
        counts = np.diff(self.convoy.stored[self.runner.start])[lanes.subjects]
        return np.where(faults.repeat(counts, axis=0)[:, None] > 0, np.nan, rows)

    def checked(self, rows: np.ndarray, faults: np.ndarray) -> np.ndarray:
        _refuse(self.design, self.runner, faults)
        return rows


def _inputs(design: Design, values: np.ndarray, effects: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """Those of a kernel: (subjects, inputs, draws)."""
    count = len(design.parameter_inputs)
    points = np.empty((len(effects), count + 1 + effects.shape[1], effects.shape[2]))
    points.swapaxes(1, 2)[..., :count] = values[..., design.parameter_inputs]
    points[:, count], points[:, count + 1 :] = classes, effects
    return points


def _refuse(design: Design, runner: Runner, faults: np.ndarray) -> None:
    if faults.any():
        event, reason = fault_of(runner, faults[faults > 0][0])
        raise ModelError(f"{design.place(event)}: at these parameter values, {reason}.")
