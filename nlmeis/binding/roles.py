"""How each parameter enters the likelihood, which decides what its derivatives cost.

A parameter that only shifts an effect is taken out of the kernel, which is given the shifted effect. The
others are direct: the model is evaluated anew to difference them.
"""

from copy import copy
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np

from ..model.distributions import Censoring
from ..model.expression import ONE, ZERO, Expr, call, depending_on, walk
from ..model.functions import ln, where
from ..model.shifts import Edge, find_shifts, still_needed
from ..model.specification import Specification
from ..model.system import System
from .design import SUBPOPULATION, Design, Reduction
from .shifts import Shifts

_STEPS = ("lt", "le", "floor", "ceil", "sign", "mod", "heaviside", "floor_divide")
_CORNERS = ("maximum", "minimum", "abs", "clip")


@dataclass(frozen=True, eq=False)
class Roles:
    """A kernel's inputs are `parameters`, the class, and the shifted effects."""

    parameters: np.ndarray  # by their places in the model
    classes: int
    shifts: Shifts
    direct: np.ndarray  # by their places among the free parameters, as are the next two
    error_sds: np.ndarray  # those that change only an error's spread, and may be any positive number
    kinked: np.ndarray  # those that move a kink or a jump, as a lag does
    # Direct parameters that never meet in one case of row share an axis, and so one evaluation of the model.
    owners: np.ndarray  # (cases, axes): whose difference each case's total shows; len(direct) for nobody's
    axes: np.ndarray  # (inputs from `parameters`, direct): 1 where an input is that parameter
    solved: np.ndarray  # the axes that change the states
    informed: bool  # whether every row has information pairs
    kinks: bool  # whether log h has any along the effects
    jumps: bool

    @cached_property
    def moving(self) -> np.ndarray:
        """Which of the direct parameters are no error's sd."""
        return ~np.isin(self.direct, self.error_sds)


@dataclass(frozen=True, eq=False)
class Reduced:
    """The model without what its shifts account for."""

    kernel: Reduction
    cases: list[list[Expr]]  # for each kind of row: its log likelihood, then its information pairs
    roles: Roles


def reduced(design: Design, kinds: list[tuple[int, Censoring]], x: np.ndarray) -> Reduced:
    """For rows of these kinds (endpoint, censoring), and estimation that starts at `x`."""
    # An effect that is fixed at 0 cannot take up a shift.
    sds = design.coordinates.sds(x)
    movable = tuple(ZERO if sd == 0 else node for node, sd in zip(design.between, sds, strict=False))
    prior = ZERO
    for number, probability in enumerate(design.class_probabilities() if design.classes > 1 else (), start=1):
        prior = where(number == SUBPOPULATION, ln(probability), prior)
    model = design.spec, design.system, tuple(kinds), tuple(design.between), movable, prior
    constant, refused = frozenset(filter(design.is_constant, design.spec.nodes)), frozenset[Expr]()
    while True:
        found, terms = _reduced(*model, constant, refused)
        undefined = found.roles.shifts.undefined(terms, x, design.constants)
        if not undefined:
            return found
        refused |= undefined


@lru_cache(maxsize=64)
def _reduced(
    spec: Specification,
    system: System,
    kinds: tuple[tuple[int, Censoring], ...],
    between: tuple[Expr, ...],
    movable: tuple[Expr, ...],
    prior: Expr,
    constant: frozenset[Expr],
    refused: frozenset[Expr],
) -> tuple[Reduced, list[Expr]]:
    """Also the terms of the shifts, each of which must be finite."""
    cases = [_scored(spec, system, *kind) for kind in kinds]
    roots, terms = [*system.roots(), *(root for case in cases for root in case)], []

    def usable(term: Expr) -> bool:
        terms.append(term)
        return term not in refused

    # A power of a covariate then leaves no sign in the kernel, so a model with one more compiles nothing.
    powers = [node for node in spec.nodes if node.op == "pow" and node.args[1].op != "const"]
    logs = dict(
        zip(system.lower(powers), system.lower(p.args[1] * ln(p.args[0]) for p in powers), strict=True)
    )
    shifts, absorbed = find_shifts(roots, movable, (constant | {SUBPOPULATION}).__contains__, usable, logs)
    new = _without(roots, absorbed, set(logs))
    used = {node for node in walk(new[root] for root in roots) if node.op == "param"}
    parameters = [node for node in spec.nodes if node in used]
    free = {name: j for j, name in enumerate(spec.free_names)}

    def places(nodes: set[Expr]) -> set[int]:
        return {free[node.value.name] for node in nodes if node.op == "param" and node.value.name in free}

    solved = places(still_needed(system.roots(), absorbed))
    by_case = [solved | places(still_needed(case, absorbed)) for case in cases]
    direct, informed = sorted(set().union(*by_case)), all(len(case) > 1 for case in cases)
    owners = _owners(direct, by_case if informed else [set(direct)])
    kinked, jumping = _irregular(spec, _states(cases))
    classes = max(len(spec.class_names), 1)
    roles = Roles(
        np.array([spec.position(node.value.name) for node in parameters], np.int64),
        classes,
        Shifts(spec, [*shifts, prior], classes),
        np.array(direct, np.int64),
        np.array(sorted(places(_error_sds(spec)) & set(direct)), np.int64),
        np.array(sorted(places(set(walk(kinked))) & set(direct)), np.int64),
        owners,
        np.equal.outer([free.get(node.value.name, -1) for node in parameters], direct) * 1.0,
        np.isin(np.append(direct, -1)[owners], list(solved)).sum(axis=0) > 0,
        informed,
        any(node.op == "effect" for node in walk(kinked)),
        jumping,
    )
    inputs = (*parameters, SUBPOPULATION, *between)
    cases = [[new[root] for root in case] for case in cases]
    return Reduced(Reduction(_replaced(system, new), inputs), cases, roles), [
        t for t in terms if t not in refused
    ]


def _scored(spec: Specification, system: System, endpoint: int, censoring: Censoring) -> list[Expr]:
    density, information = spec.distributions[endpoint].score(censoring)
    return system.lower([density, *(part for pair in information or () for part in pair)])


def _without(roots: list[Expr], absorbed: set[Edge], powers: set[Expr]) -> dict[Expr, Expr]:
    """Each node, with what the shifts absorb taken out. A factor leaves its sign behind."""
    new: dict[Expr, Expr] = {}
    positive: set[Expr] = set()
    for node in walk(roots):
        if (
            node.op == "exp"
            or (node.op == "param" and node.value.lower >= 0)
            or (node.op == "const" and node.value > 0)
            or (node.op in ("add", "mul", "div") and positive.issuperset(node.args))
        ):
            positive.add(node)
        args = [new[arg] for arg in node.args]
        edges = [position for position in range(len(args)) if (node, position) in absorbed]
        for position in edges:
            factor = node.args[position]
            sign = ONE if factor in positive or factor in powers else where(args[position] < 0, -1, 1)
            args[position] = ZERO if node.op in ("add", "sub") else sign
        new[node] = call(node.op, *args) if edges else Expr(node.op, tuple(args), node.value)
    return new


def _replaced(system: System, new: dict[Expr, Expr]) -> System:
    other = copy(system)
    other.rates, other.initial = ([new.get(x, x) for x in part] for part in (system.rates, system.initial))
    other.dosing = [{name: new[x] for name, x in rule.items()} for rule in system.dosing]
    other.blocks = [(first, {name: new.get(x, x) for name, x in own.items()}) for first, own in system.blocks]
    return other


def _owners(direct: list[int], by_case: list[set[int]]) -> np.ndarray:
    """A greedy colouring of the parameters. Unless it halves the axes, keeping cases apart does not pay."""
    owners = np.full((len(by_case), len(direct)), len(direct))
    for number, parameter in enumerate(direct):
        cases = np.array([parameter in own for own in by_case])
        owners[cases, (owners[cases] == len(direct)).all(axis=0).argmax()] = number
    owners = owners[:, (owners < len(direct)).any(axis=0)]
    return owners if 0 < 2 * owners.shape[1] <= len(direct) else np.arange(len(direct))[None]


def _error_sds(spec: Specification) -> set[Expr]:
    arguments = [(name in d.spread, value) for d in spec.distributions for name, value in d.arguments.items()]
    centres = [*spec.dynamics(), *(value for spread, value in arguments if not spread)]
    own = set(walk(value for spread, value in arguments if spread)) - set(walk(centres))
    return {
        node for node in own if node.op == "param" and (node.value.lower, node.value.upper) == (0, np.inf)
    }


def _irregular(spec: Specification, observed: set[int]) -> tuple[list[Expr], bool]:
    """The expressions that place a kink or a jump of the likelihood, and whether any of them is a jump.

    A step in a rate only bends its state, and a corner there does less. A lag is a jump if its dose goes
    straight into an observed state.
    """
    roots, rules = [*spec.dynamics(), *spec.arguments()], spec.dosing_rules()
    moving = depending_on(roots, lambda node: node.op in ("param", "effect", "state"))
    timings = [rule[name] for rule in rules for name in ("lag", "rate", "duration") if name in rule]
    outside_rates = walk([*spec.arguments(), *spec.initial.values(), *(x for r in rules for x in r.values())])
    corners = [node for node in walk(roots) if node.op in (*_STEPS, "over_doses")]
    corners += [node for node in outside_rates if node.op in _CORNERS]
    jumps = [node for node in outside_rates if node.op in _STEPS]
    jumps += [rule["lag"] for state, rule in enumerate(rules) if "lag" in rule and state in observed]
    return [node for node in (*timings, *corners) if node in moving], not moving.isdisjoint(jumps)


def _states(cases: list[list[Expr]]) -> set[int]:
    return {node.value for node in walk(root for case in cases for root in case) if node.op == "state"}
