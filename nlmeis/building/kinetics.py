"""Steps to another error model, number of compartments, absorption or elimination."""

from collections.abc import Iterator, Mapping
from itertools import pairwise
from math import hypot, inf
from typing import Any

from ..errors import DataError, ModelError
from .scores import term_scores
from .space import can_lag
from .stand import Move, Stand, Values
from .structure import ABSORPTIONS, CHAIN_LENGTHS, CHAINS, FIRST_CHAIN, PERIPHERALS, SATURATION, Structure

_CLEARLY = 10  # penalties. A second compartment must have gained so many for a third to be tried


def _rebuilt(at: Stand, renamed: Mapping[str, str] | None = None, **choices: Any) -> Structure:
    """New parameters come with effects, since a missing one biases the structure. The idle ones go later."""
    new = at.structure.changed(renamed, **choices)
    fresh = set(new.parameters) - set(at.structure.parameters)
    fresh |= {"v"} if new.compartments < at.structure.compartments else set()  # it stands for more now
    return new.changed(effects=new.effects | (fresh & at.space.effects - {"lag"}))


def _with_error(at: Stand, error: str) -> list[Move]:
    """It starts with the parent's spread at the median concentration."""
    median = at.guesses.levels[1]
    total = hypot(at.values["add"], at.values["prop"] * median)
    start = {"add": total, "prop": total / median, "sd": total / median} if error != "combined" else {}
    return [Move(f"{error} error", at.structure.changed(error=error), [start])] * (error in at.space.error)


def errors(at: Stand) -> Iterator[Move]:
    """A combined error stands for its two parts, until `simpler_errors`."""
    for error in ("combined", "lognormal") if "combined" in at.space.error else at.space.error:
        yield from _with_error(at, error)


def simpler_errors(at: Stand, times: float = 4) -> Iterator[Move]:
    """Without a part whose Wald statistic is below so many penalties."""
    if at.structure.error == "lognormal":
        yield from _with_error(at, "proportional")
    for error, dropped in (("additive", "prop"), ("proportional", "add")):
        if at.structure.error == "combined" and at.is_weak(dropped, times):
            yield from _with_error(at, error)


def _counted(at: Stand, count: int, starts: list[Values]) -> Move:
    return Move(f"{count} compartment{'s' * (count > 1)}", _rebuilt(at, compartments=count), starts, False)


def fewer_compartments(at: Stand, times: float = 4) -> Iterator[Move]:
    """If Wald's statistic of the last one's flow or volume is below so many penalties."""
    for count in [count for count in at.space.compartments if count < at.structure.compartments][-1:]:
        if any(at.is_weak(name, times) for name in PERIPHERALS[at.structure.compartments - 2]):
            cl, v, q, vp = (at.values[name] for name in ("cl", "v", "q", "vp"))
            # The faster the exchange, the more of the peripheral volume acts as central.
            yield _counted(at, count, [{"v": v + vp * q / (q + cl)} if count == 1 else {}])


def more_compartments(at: Stand) -> Iterator[Move]:
    """The new phase may be faster or slower than those that the model has."""
    steps = [run for run in at.search.runs if run.led]
    gains = [
        a.value - b.value for a, b in pairwise(steps) if a.trial.key.compartments < b.trial.key.compartments
    ]
    cl, v = at.values["cl"], at.values["v"]
    for count in [count for count in at.space.compartments if count > at.structure.compartments][:1]:
        # By steps of a solver, a third one is too slow to try twice.
        slow = count == 3 and not at.search.is_new("third") and at.structure.elimination == "saturable"
        if count == 2 or (max(gains, default=inf) > _CLEARLY * at.penalty and not slow):
            q, volume = PERIPHERALS[count - 2]
            flow, whole = (cl, v) if count == 2 else (at.values["q"], v + at.values["vp"])
            fast = {"v": 0.6 * v, q: 2 * max(flow, cl), volume: 0.5 * v}
            yield _counted(at, count, [fast, {q: 0.2 * min(flow, cl), volume: whole}])


def _absorption_time(at: Stand) -> float:
    """The mean; 0 for a bolus."""
    values = at.values
    times = {
        "lag": values["lag"],
        "mtt": values["mtt"],
        "ka": 1 / values["ka"],
        "duration": values["duration"] / 2,
    }
    return sum(times.get(name, 0.0) for name in at.structure.parameters)


def _bolus(at: Stand) -> Iterator[Move]:
    """An absorption that no sample sees may only have made up for kinetics that have changed since."""
    new = _rebuilt(at, absorption="intravenous", lag=False, transits=0)
    tried = any(run.trial.key.kinetics == new.kinetics for run in at.search.runs)
    if "intravenous" in at.space.absorption and not tried and _absorption_time(at) < at.guesses.first_sample:
        yield Move("intravenous", new, warm=False)


def absorptions(at: Stand) -> Iterator[Move]:
    """Another order, a lag, or none at all."""
    yield from _bolus(at)
    old, names = at.structure, [name for name in at.space.absorption if can_lag(name)]
    delayed = old.lag or (old.transits > 0 and True in at.space.lag)
    offered = [
        (name, lag) for name in names for lag in at.space.lag if name == old.absorption or lag == delayed
    ]
    for name, lag in offered[: 1 if old.absorption == "intravenous" else None]:
        yield _absorbed(at, name, lag, 0)


def chains(at: Stand) -> Iterator[Move]:
    """They are tried on a sign of delay, and then grow or shrink step by step. Each is slow to compile, so
    the `reserves` wait until the others have lost."""
    old, offered, reserves = at.structure, [], []
    if old.transits:
        place = CHAIN_LENGTHS.index(old.transits)
        lengths = CHAIN_LENGTHS[max(place - 1, 0) : place + 2]
        offered = [(old.absorption, length) for length in lengths]
        reserves = [("transit", lengths[0]) if old.absorption == "erlang" else ("erlang", lengths[-1])]
    elif (
        old.lag
        or old.absorption == "zero order"
        or (old.absorption == "first order" and True not in at.space.lag)
    ):
        offered = [(absorption, FIRST_CHAIN) for absorption in CHAINS]
        reserves = [("transit", 2 * FIRST_CHAIN)] * old.lag  # a lag is the limit of a long chain
    for chain in (chain for chain in offered + reserves if chain[0] in at.space.absorption):
        yield _absorbed(at, chain[0], False, chain[1])._replace(promise=0.0 if chain in reserves else inf)


def _absorbed(at: Stand, absorption: str, lag: bool, transits: int) -> Move:
    """It starts with the parent's mean time of absorption, and takes over the effects of its rate."""
    old, values = at.structure, at.values
    before, after = ABSORPTIONS[old.absorption], ABSORPTIONS[absorption]
    renamed = (
        {before[-1]: after[-1]} if before and before[-1] not in after and after[-1] not in before else {}
    )
    new = _rebuilt(at, renamed, absorption=absorption, lag=lag, transits=transits)
    if old.absorption == absorption:
        return Move(new.absorption_text, new, [{}], old.lag == lag)
    total = _absorption_time(at) or 1 / values["ka"]
    delay = min(values["lag"] * 1.2 if old.lag or lag else total / 2, 0.8 * total)
    delay *= lag or absorption == "transit"
    start = {
        "lag": delay / 1.2,
        "mtt": delay or total,
        "ka": 1 / (total - delay),
        "duration": 2 * (total - delay),
    }
    return Move(new.absorption_text, new, [start], False)


def linear_elimination(at: Stand) -> Iterator[Move]:
    if at.structure.elimination == "saturable" and "linear" in at.space.elimination and at.is_weak("km", 4):
        yield Move("linear elimination", _rebuilt(at, {"vmax": "cl"}, elimination="linear"), warm=False)


def saturable_elimination(at: Stand, least: float = 0.5) -> Iterator[Move]:
    """A saturable model of linear data crawls along a ridge, so its score must reach `least` penalties."""
    old, search, (low, median, high) = at.structure, at.search, at.guesses.levels
    if (
        old.elimination != "linear"
        or "saturable" not in at.space.elimination
        or not search.is_new((old.kinetics, least))
    ):
        return
    move = Move("saturable elimination", _rebuilt(at, {"cl": "vmax"}, elimination="saturable"), warm=False)
    spec = old.specification(at.values, at.space.occasion, high)
    try:
        (score,) = term_scores(
            at.fit, spec, [[SATURATION]], search.settings.seed, *search.fitter.where, rough=True
        )
    except (DataError, ModelError):  # the fit will fail too, and the record will say why
        yield move
        return
    cl, v, ka = (at.values[name] for name in ("cl", "v", "ka"))
    # In a flip-flop, absorption shapes the tail, which reverses the score. The twin is then the start.
    flipped = score.step[0] < 0 and "ka" in old.parameters and ka < cl / v
    if (score.step[0] > 0 or flipped) and score.statistic > least * at.penalty:
        km, twin = max(high / abs(score.step[0]), low), {"ka": cl / v, "v": cl / ka} if flipped else {}
        yield move._replace(starts=[{"km": km, "vmax": cl * (km + median)} | twin])


def simplified(at: Stand) -> Iterator[Move]:
    """Of a model that is not identified: without the parts that it has no use for."""
    yield from linear_elimination(at)
    yield from fewer_compartments(at, 0.2)
    yield from _bolus(at)
    if {"add", "prop"}.intersection(at.fit.unidentified):
        yield from simpler_errors(at, 0.2)
    if at.structure.lag and False in at.space.lag and at.is_weak("lag", 0.2):
        yield _absorbed(at, at.structure.absorption, False, 0)
