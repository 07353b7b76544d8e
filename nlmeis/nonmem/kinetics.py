"""PREDPP: the compartments of each ADVAN, and their dynamics from what $PK and $DES have set."""

import re
from collections.abc import Mapping
from functools import reduce
from typing import Any

import numpy as np

from ..model.blocks import Dosing, compartments
from ..model.expression import ONE, ZERO, Expr
from ..model.specification import MAX_STATES
from .algebra import make, replaced
from .records import Problem, Record, spelled_out
from .sheet import Sheet
from .syntax import Line, items

Roots = dict[Any, Expr]  # the dynamics are keyed by their kind, and a compartment's number or a name
_CLOSED = {1: (0, 0), 2: (1, 0), 3: (0, 1), 4: (1, 1), 11: (0, 2), 12: (1, 2)}  # depots, peripherals
_TRANS = ((1, 2), (1, 3, 4, 5, 6), (1, 4, 6))  # by the number of peripherals
_LINEAR, _NONLINEAR = (5, 7), (6, 8, 9, 13, 14, 15)
_ATTRIBUTES = "INITIALOFF NOOFF NODOSE EQUILIBRIUM EXCLUDE DEFOBSERVATION DEFDOSE"
_MODEL = "NCOMPARTMENTS|NCM|NCOMPS= NEQUILIBRIUM= NPARAMETERS|NPARAMS= COMPARTMENT= I_SS="
_NUMBERED = re.compile(r"\bCOMP[0-9]+(?=\s*[=(])", re.IGNORECASE)  # as in COMP1=(DEPOT)
_DOSING = {"lag": "ALAG", "bioavailability": "F", "rate": "R", "duration": "D"}


class Kinetics:
    """Compartments count from 1, and the output compartment follows the `size` others."""

    def __init__(self, problem: Problem) -> None:
        self.line = problem.needs("SUBROUTINES").head
        chosen = {"ADVAN": 0, "TRANS": 1}
        for option in problem.options("SUBROUTINES", "TOL= ATOL= SSTOL= SSATOL= SUBROUTINES="):
            spelled = option.name * (not option.value[:1].isalpha()) + option.value.upper()
            if match := re.fullmatch(r"(ADVAN|TRANS)([0-9]{1,2})", spelled):
                chosen[match[1]] = int(match[2])
            elif not (option.name.endswith("TOL") or re.fullmatch(r"SS[0-9]+|[DS]P?", spelled)):
                raise option.line.unsupported(f"The user's routine {option.name}={option.value}")
        self.advan, self.trans = chosen.values()
        self.dosed = self.observed = 1
        self.off: set[int] = set()  # at the start
        if self.advan in _CLOSED:
            depots, peripherals = _CLOSED[self.advan]
            self.names = ["depot"] * depots + ["central", "peripheral", "peripheral2"][: 1 + peripherals]
            self.observed += depots
        elif self.advan == 10:
            self.names = ["central"]
        elif self.advan in _LINEAR + _NONLINEAR:
            self._read_model(problem)
        else:
            raise self.line.unsupported(f"ADVAN{self.advan}" if self.advan else "$PK without an ADVAN")
        if self.trans not in (_TRANS[_CLOSED[self.advan][1]] if self.advan in _CLOSED else (1,)):
            raise self.line.error(f"ADVAN{self.advan} has no TRANS{self.trans}.")
        self.size = len(self.names)
        self.states = dict(enumerate((Expr("state", value=name) for name in [*self.names, "output"]), 1))

    def _read_model(self, problem: Problem) -> None:
        head, count, listed = problem.needs("MODEL").head, 0, []
        lines = [x._replace(text=_NUMBERED.sub("COMP", x.text)) for x in problem.lines("MODEL")]
        for option in Record("MODEL", head, lines).options(_MODEL):
            if option.name == "NCOMPARTMENTS":
                count = option.whole(MAX_STATES)
            elif option.name == "COMPARTMENT":
                listed.append(_compartment(option.value, option.line))
            elif option.name != "NPARAMETERS" and option.value != "0":
                raise option.line.unsupported(f"{option.name} in $MODEL")
        listed += [("", set())] * (count - len(listed))
        if not 0 < len(listed) <= (count or MAX_STATES):
            raise head.error(f"$MODEL needs from 1 to {count or MAX_STATES} compartments.")
        given = [name for name, _ in listed]
        self.names = [
            name.lower() if name and name != "OUTPUT" and given.count(name) == 1 else f"comp{n}"
            for n, name in enumerate(given, 1)
        ]

        def having(word: str) -> list[int]:
            return [n for n, (name, words) in enumerate(listed, 1) if word in words or word == name]

        dosable = [n for n in (*having("DEPOT"), *range(1, len(listed) + 1)) if n not in having("NODOSE")]
        self.dosed = [*having("DEFDOSE"), *dosable, 1][0]
        self.observed = [*having("DEFOBSERVATION"), *having("CENTRAL"), 1][0]
        self.off = set(having("INITIALOFF"))

    def amounts(self) -> dict[str, Expr]:
        return {f"A({n})": state for n, state in self.states.items()}

    def scaled(self, pk: Mapping[str, Expr], sheet: Sheet) -> Expr:
        """F: the amount over the scale, in the row's compartment."""

        def scaled(n: int) -> Expr:
            names = [f"S{n}", "S0" if n > self.size else "SC" * (self.names[n - 1] == "central")]
            return make("div", self.states[n], next((pk[name] for name in names if name in pk), ONE))

        place = make("where", sheet.item("EVID") == 0, make("abs", sheet.item("CMT")), sheet.item("PCMT"))
        others = sorted(set(sheet.values(place)) & set(self.states) - {self.observed})
        return reduce(
            lambda rest, n: make("where", place == n, scaled(int(n)), rest), others, scaled(self.observed)
        )

    def dynamics(
        self, pk: Mapping[str, Expr], des: Mapping[str, Expr], sheet: Sheet, collects: bool
    ) -> Roots:
        """With the output compartment if it `collects`."""
        numbers, roots = range(1, self.size + 1), dict[Any, Expr]()
        if self.advan in _CLOSED:
            roots = {("closed", name): value for name, value in self._closed(pk).items()}
            lost = roots["closed", "cl"] / roots["closed", "v"] * self.states[self.observed]
        else:
            rates = self._rates(pk, des)
            roots, lost = {("ode", n): rates[n] for n in numbers}, -sum(rates.values(), ZERO)
        if collects:
            fraction = next((pk[name] for name in (f"F{self.size + 1}", "F0", "FO") if name in pk), ONE)
            roots["ode", self.size + 1] = fraction * lost
        for n in numbers:
            kinds = {"initial": f"A_0({n})"} | {kind: f"{letters}{n}" for kind, letters in _DOSING.items()}
            modelled = sheet.rows(sheet.item("RATE") < 0).any()  # else R1 and D1 are ordinary variables
            roots |= {
                (kind, n): pk[name]
                for kind, name in kinds.items()
                if name in pk and (modelled or kind not in ("rate", "duration"))
            }
        for n in sorted({*self.off, self.size + 1}):
            fed = ("ode", n) in roots and replaced(roots["ode", n], {self.states[n]: ZERO}) is not ZERO
            if fed and ("initial", n) not in roots:
                roots["ode", n] = self._is_on(n, sheet) * roots["ode", n]
        return roots

    def _is_on(self, n: int, sheet: Sheet) -> Expr:
        """Up to each row, for a compartment that starts off."""
        evid, cmt, on = sheet.item("EVID"), sheet.item("CMT"), Expr("column", value=sheet.unused(f"ON{n}"))
        turned_on = make("and", cmt == n, (evid != 0) & (evid != 3))
        sheet.compute(
            {on.value: make("where", turned_on, 1, make("where", (cmt == -n) | (evid > 2), 0, on))}, True
        )
        return on

    def rows(self, key: tuple[str, Any], roots: Roots, sheet: Sheet) -> np.ndarray:
        """Those whose values a part of the dynamics uses."""
        kind, n = key
        evid, cmt, rate, addl, steady = (
            sheet.values(sheet.item(x)) for x in ("EVID", "CMT", "RATE", "ADDL", "SS")
        )
        opens = sheet.first | (evid > 2)
        moves = ~opens & (np.diff(sheet.values(sheet.item("TIME")), prepend=0) != 0) | (steady != 0)
        if kind in ("closed", "ode", "initial"):
            return opens if kind == "initial" else moves
        doses = np.isin(evid, (1, 4)) & (np.where(cmt == 0, 1, cmt) == n)
        doses &= {"rate": rate == -1, "duration": rate == -2}.get(kind, True)
        # What enters between rows takes its values from the next row.
        late = doses & (kind != "lag") & ((addl > 0) | (kind == "rate") | (("lag", n) in roots))
        since = np.maximum.accumulate(np.where(late, np.arange(len(late)), -1))
        return doses | moves & (since >= np.maximum.accumulate(np.where(opens, np.arange(len(late)), 0)))

    def at_the_start(self, roots: Roots, sheet: Sheet) -> dict[Expr, Expr]:
        """Each state, with its initial amount on the rows that start the system, unless those dose it."""
        opens = make("or", sheet.newind != 2, sheet.item("EVID") > 2)
        doses = sheet.rows(make("and", opens, (sheet.item("EVID") == 1) | (sheet.item("EVID") == 4)))
        if sheet.values(sheet.item("SS"))[doses].any():
            return {}
        dosed = set(np.maximum(sheet.values(sheet.item("CMT"))[doses], 1))
        return {
            state: make("where", opens, roots.get(("initial", n), ZERO), state)
            for n, state in self.states.items()
            if n not in dosed
        }

    def closed_forms(self, roots: Roots) -> dict[Expr, Expr]:
        """What takes the place of each state that has a closed form."""
        if not (closed := _of_kind("closed", roots)):
            return {}
        central = compartments(**closed)  # type: ignore[arg-type]
        amounts = {state: central.amount(state.value) for state in list(self.states.values())[:-1]}
        return amounts | {make("div", self.states[self.observed], closed["v"]): central}

    def arguments(self, roots: Roots) -> dict[str, Any]:
        """The model's `odes`, `initial` and `dosing`."""
        rules = {n: {kind: roots[kind, n] for kind in _DOSING if (kind, n) in roots} for n in self.states}
        return {
            "odes": {self.states[n].value: rate for n, rate in _of_kind("ode", roots).items()},
            "initial": {self.states[n].value: amount for n, amount in _of_kind("initial", roots).items()},
            "dosing": {self.states[n].value: Dosing(**rule) for n, rule in rules.items() if rule},
        }

    def _needed(self, variables: Mapping[str, Expr], *names: str) -> Expr:
        for name in names:
            if name in variables:
                return variables[name]
        raise self.line.error(
            f"ADVAN{self.advan} TRANS{self.trans} needs {names[0]}, which the code does not set."
        )

    def _rates(self, pk: Mapping[str, Expr], des: Mapping[str, Expr]) -> dict[int, Expr]:
        amounts, numbers = self.states, range(1, self.size + 1)
        if self.advan == 10:
            return {1: -self._needed(pk, "VM") * amounts[1] / (self._needed(pk, "KM") + amounts[1])}
        if self.advan in _NONLINEAR:
            self._needed(des, *(f"DADT({n})" for n in numbers))
            return {n: des.get(f"DADT({n})", ZERO) for n in numbers}
        rates, meant = dict.fromkeys(numbers, ZERO), set()
        for source in numbers:
            for target in range(self.size + 2):
                for name in (
                    {f"K{source}{target}", f"K{source}T{target}"} & set(pk) if source != target else ()
                ):
                    if name in meant:
                        raise self.line.error(
                            f"{name} can mean two rate constants. Put T between its numbers."
                        )
                    meant.add(name)
                    rates[source] -= (flow := pk[name] * amounts[source])
                    if target in rates:
                        rates[target] += flow
        return rates

    def _closed(self, pk: Mapping[str, Expr]) -> dict[str, Expr]:
        """The arguments of `compartments`."""
        depots, peripherals = _CLOSED[self.advan]
        central = 1 + depots
        outer = range(central + 1, central + 1 + peripherals)

        def get(*names: str) -> Expr:
            return self._needed(pk, *names)

        if self.trans in (2, 3, 4):
            cl = get("CL")
            v = get(f"V{central}") if self.trans == 4 else get("V", *[f"V{central}"] * (not outer))
            pairs = [
                (
                    get("Q" if peripherals == 1 else f"Q{n}"),
                    get(f"V{n}") if self.trans == 4 else get("VSS") - v,
                )
                for n in outer
            ]
        else:
            if self.trans == 1:
                k = get("K", f"K{central}0", f"K{central}T0")
                out = [get(f"K{central}{n}", f"K{central}T{n}") for n in outer]
            if self.trans == 5:
                back = [(get("AOB") * get("BETA") + get("ALPHA")) / (get("AOB") + 1)]
            else:
                back = [get(f"K{n}{central}", f"K{n}T{central}") for n in outer]
            if self.trans != 1:
                k, out = _from_exponents(
                    [get(name) for name in ("ALPHA", "BETA", "GAMMA")[: 1 + peripherals]], back
                )
            # Any volume gives the same amounts. The code's own keeps its clearances as they are.
            cl, v = k.args if k.op == "div" and k.args[0] is pk.get("CL") else (k, ONE)
            flows = [x.args[0] if x.op == "div" and x.args[1] is v else x * v for x in out]
            pairs = [
                (q, x.args[1] if x.op == "div" and x.args[0] is q else q / x)
                for q, x in zip(flows, back, strict=True)
            ]
        closed = {"cl": cl, "v": v} | ({"ka": get("KA", "K12")} if depots else {})
        return closed | dict(zip(("q", "vp", "q2", "vp2"), (x for pair in pairs for x in pair), strict=False))


def _of_kind(kind: str, roots: Roots) -> dict[Any, Expr]:
    return {key[1]: root for key, root in roots.items() if key[0] == kind}


def _from_exponents(exponents: list[Expr], back: list[Expr]) -> tuple[Expr, list[Expr]]:
    """The rate constants out of the central compartment, from those into it."""
    k = reduce(Expr.__mul__, exponents) / reduce(Expr.__mul__, back)
    total = sum(exponents, ZERO)
    if len(back) == 1:
        return k, [total - back[0] - k]
    (alpha, beta, gamma), (first, second) = exponents, back
    products = alpha * beta + alpha * gamma + beta * gamma
    out = (products + second * second - second * total - k * first) / (first - second)
    return k, [total - k - out - first - second, out]


def _compartment(text: str, line: Line) -> tuple[str, set[str]]:
    """Its name and attributes."""
    parts = [item for item in items([line._replace(text=" ".join(text.upper().split()))]) if item.kind != ","]
    words = [spelled_out(part.text, _ATTRIBUTES) if part.kind == "word" else None for part in parts]
    if "EQUILIBRIUM" in words or None in words[1:]:
        raise line.unsupported(f"The compartment ({text[:40]})")
    return parts[0].text if parts and not words[0] else "", set(filter(None, words))
