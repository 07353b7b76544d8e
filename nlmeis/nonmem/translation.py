"""One problem of a control stream as a model, a table and options."""

import re
from collections.abc import Mapping
from copy import copy
from typing import Any

import numpy as np
import pandas as pd

from ..data.names import standard_name
from ..front import Model
from ..model.blocks import column, time
from ..model.distributions import LogDensity
from ..model.expression import ZERO, Expr, expression
from ..model.individuals import individual_parameters
from ..model.specification import Specification
from .abbreviations import Abbreviations
from .algebra import K, found, make, replaced, substitute
from .carrying import Carrying
from .dataset import DOSE_ITEMS, read_labels
from .feedback import fed_back
from .interpreter import EXIT, kept
from .kinetics import Kinetics
from .memory import Memory
from .observations import READOUTS, Observations
from .occasions import occasions
from .parameters import Parameters
from .priors import prior, read_initials
from .program import BLOCKS, Program
from .records import Problem, number_list
from .sharing import Sharing
from .sheet import Sheet
from .steps import Steps
from .table_records import read_tables

_DIAGNOSTICS = ("PRED", "IPRED", "IWRES", "CWRES", "EPRED", "NPDE", "TAD")  # of a fit's own table


class Translation:
    """`sheet` has the table as the code reads it, and `final` as the model does."""

    def __init__(self, problem: Problem, frame: pd.DataFrame, steps: Steps) -> None:
        self.problem, self.steps, self.sheet = problem, steps, Sheet(frame)
        self.notes = list(steps.notes)
        if problem.all("PRED") and (problem.all("PK") or problem.all("ERROR")):
            raise problem.needs("PRED").head.error("$PRED takes the place of $PK and $ERROR.")
        _refuse_routines(problem)
        self.kinetics = None if problem.all("PRED") else Kinetics(problem)
        self.line = (problem.all("PRED") or problem.all("ERROR") or [problem.needs("PK")])[0].head
        self.labels = self._labels()
        self.abbreviations = Abbreviations(problem, self.labels)
        self._read_parameters()
        self._complete_items()
        icall = 4 if steps.only_simulates else 2
        self.program = Program(
            problem,
            self.sheet,
            self.labels,
            self.parameters,
            self.abbreviations,
            self.kinetics,
            icall,
        )
        self.memory = Memory(self.sheet, self.program.finals, self.program.interpreter.lines)
        synonyms = {label.name: label.synonym for label in read_labels(problem) if not label.dropped}
        known = {*self.labels, *self.program.variables}
        self.tables = read_tables(problem, self.abbreviations, known, synonyms, len(self.parameters.etas))
        self._later: list[Mapping[Expr, Expr]] = []  # the replacements that follow those of `memory`
        self.model = self._model(self._roots())
        self.options = self._options()

    def _labels(self) -> dict[str, str]:
        """The column that each label stands for."""
        kept = [
            label for label in read_labels(self.problem) if label.name in self.sheet and not label.dropped
        ]
        labels = {name: label.name for label in kept for name in (label.name, label.synonym)}
        renumbered = "ID_GIVEN" in self.sheet and "ID_GIVEN" not in labels
        return {label: "ID_GIVEN" if name == "ID" and renumbered else name for label, name in labels.items()}

    def _read_parameters(self) -> None:
        problem = self.problem
        thetas, omega, sigma, self._hyperparameters = read_initials(problem)
        code = [line for name in BLOCKS for line in problem.lines(name)]
        if omega and all(block.fixed and (np.diag(block.matrix) == 1e6).all() for block in omega):
            raise omega[0].lines[0].unsupported("Fitting each subject alone, by variances fixed at 1.0E+06,")
        # Without epsilons or a likelihood, the data are one subject's, and the etas are its errors.
        has_errors = any(re.search(r"\bEPS\s*\(|\bF_FLAG\b", line.text.upper()) for line in code)
        self.alone = not (sigma or has_errors or self.steps.flag)
        for n, name in enumerate(self.kinetics.names if self.kinetics else (), 1):
            for array in ("A", "A_0", "DADT"):
                self.abbreviations.label(f"{array}({name})", f"{array}({n})", name)
        levels = _levels(problem, self.labels, sum(len(block.lines) for block in omega))
        if levels:
            self.notes.append(
                "The etas of $LEVEL are integrated over. NONMEM's objective function with $LEVEL is another "
                "quantity, so compare the estimates and not the OFVs. By default its standard errors of the "
                "thetas also leave out the level's variance, and ours do not."
            )
        self.parameters = Parameters(thetas, omega, sigma, self.abbreviations, code, levels, self.alone)

    def _complete_items(self) -> None:
        """Add the items that NM-TRAN adds, and spell out PREDPP's default compartments."""
        sheet, item, kinetics = self.sheet, self.sheet.item, self.kinetics
        for name in ("DV", *["ID"] * (not self.alone), *["TIME"] * bool(kinetics)):
            if name not in sheet:
                raise self.problem.needs("INPUT").head.error(f"$INPUT has no item {name}.")
        changes = {"ID": expression(1)} if self.alone else {}
        if kinetics:
            if "EVID" not in sheet:
                doses = make("or", make("or", item("AMT") != 0, item("RATE") != 0), item("SS") != 0)
                sheet.add(
                    "EVID", make("where", doses, 1, 2 * (item("MDV") % 100 == 1) if "MDV" in sheet else 0)
                )
            if "MDV" not in sheet:
                sheet.add("MDV", item("EVID") != 0)
            self.labels = {"EVID": "EVID", "MDV": "MDV"} | self.labels
            evid, cmt = item("EVID"), item("CMT")
            doses = (evid == 1) | (evid == 4)
            default = make("where", evid == 0, kinetics.observed, make("where", doses, kinetics.dosed, 0))
            if kinetics.dosed != 1 or len(set(sheet.values(cmt)[sheet.rows(evid == 0)])) > 1:
                changes["CMT"] = make("where", cmt == 0, default, cmt)
            empty = doses & (item("AMT") == 0) & (item("SS") == 0)  # as placebo is often written
            changes |= {name: make("where", empty, 0, item(name)) for name in DOSE_ITEMS if name in sheet}
            changes["EVID"] = make("where", empty, make("where", evid == 4, 3, 2), evid)
        self._changed(changes)

    def _changed(self, changes: dict[str, Expr]) -> dict[Expr, Expr]:
        """Give items new values. The result says where their old ones are, which the labels stand for."""
        renamed: dict[Expr, Expr] = {}
        for name, formula in changes.items():
            renamed |= self.sheet.change(name, formula)
        self.labels = {label: renamed.get(column(x), column(x)).value for label, x in self.labels.items()}
        self.scored = self.sheet.rows(self._scored())
        return renamed

    def _scored(self) -> Expr:
        item = self.sheet.item
        return make("and", make("eq", item("MDV"), 0), item("EVID") == 0 if self.kinetics else 1)

    def _roots(self) -> dict[Any, Expr]:
        """All that the likelihood depends on, with kept values and occasions in our terms."""
        sheet, program = self.sheet, self.program
        if "Y" not in program.variables:
            raise self.line.error("The code does not set Y.")
        roots: dict[Any, Expr] = {name: program.variables[name] for name in READOUTS} | program.dynamics
        roots |= {"F_FLAG": expression(self.steps.flag)} if self.steps.flag else {}
        used = {
            key: self.kinetics.rows(key, program.dynamics, sheet) for key in program.dynamics if self.kinetics
        }
        used |= dict.fromkeys(READOUTS, self.scored)  # type: ignore[arg-type]
        computed = {key: rows if key[0] == "initial" else sheet.everywhere for key, rows in used.items()}
        computed |= dict.fromkeys(READOUTS, self.scored | sheet.rows(sheet.item("EVID") % 2 == 0))  # type: ignore[arg-type]
        roots = self._carried(self.memory.resolved(roots, computed))
        rules = {key: sheet.rows(self._carriers) for key in roots if key not in used}
        roots = self.memory.checked(roots, used | rules)
        acting = computed | dict.fromkeys(READOUTS, self.scored) | rules
        self._later.append(occasions(roots, acting, self.parameters, sheet))
        return substitute({key: roots[key] for key in used}, self._later[-1])

    def _carried(self, roots: dict[Any, Expr]) -> dict[Any, Expr]:
        """With `nl.previous` for the kept values that columns cannot hold. Their rules are further roots."""
        sheet, kinetics, readouts = self.sheet, self.kinetics, {name: roots[name] for name in READOUTS}
        amounts = kinetics and found(readouts.values(), "kept") and kinetics.at_the_start(roots, sheet)
        fed = not self.steps.only_simulates
        self._carrying = carrying = Carrying(self.memory, readouts, self._scored(), amounts or {}, fed)
        self._carriers, new = carrying.rows, carrying.values
        roots = roots | substitute(readouts | {("kept", x.value): y for x, y in carrying.rules.items()}, new)
        silent = make("and", carrying.rows, make("not", self._scored()))
        return self._scoring(roots, silent) if sheet.rows(silent).any() else roots

    def _scoring(self, roots: dict[Any, Expr], silent: Expr) -> dict[Any, Expr]:
        """Rows that are not scored, but set a carried value, get a likelihood of 1."""
        sheet, item, kinetics = self.sheet, self.sheet.item, self.kinetics
        rows, evid = sheet.rows(silent), sheet.values(item("EVID"))
        flags = set(sheet.values(roots["F_FLAG"])[self.scored & sheet.rows(self._carriers)])
        switches = kinetics and (kinetics.off or (sheet.values(item("CMT")) < 0).any())
        acts = rows & bool(kinetics) & (evid != 0) & ((evid != 2) | bool(switches))
        if acts.any() or flags not in ({1}, {2}) or self.steps.only_simulates:
            names = ", ".join(node.value for node in self._carrying.rules)
            raise self.memory.lines[next(iter(self._carrying.rules)).value].unsupported(
                f"Setting {names} from the amounts or from its own past on row "
                f"{(acts if acts.any() else rows).argmax() + 1}, which is no observation,"
            )
        silent, flag = sheet.add("SILENT", silent), flags.pop()
        own = {"Y": 2 - flag, "F_FLAG": flag, EXIT: 0}
        roots = roots | {name: make("where", silent, value, roots[name]) for name, value in own.items()}
        renamed = self._changed(
            {x: make("where", silent, 0, item(x)) for x in ["MDV", "EVID"][: 1 + bool(kinetics)]}
        )
        self.memory.finals = substitute(self.memory.finals, renamed)
        self._carriers = replaced(self._carriers, renamed)
        self._later.append(renamed)
        self.notes.append(
            f"{rows.sum():,} rows that only set a kept value count as observations of likelihood 1."
        )
        return substitute(roots, renamed)

    def _sharing(self, readouts: dict[str, Expr]) -> Sharing | None:
        """In one subject's data, the rows of an L1 record have the same etas, which are their errors."""
        for label in read_labels(self.problem):
            own = label.name == "L2" or (self.alone and label.name == "ID" and label.given == "L1")
            if own and not label.dropped and not found([readouts["F_FLAG"]], "param", "effect", "state"):
                item = column(self.labels[label.synonym])
                normal = make("and", self._scored(), readouts["F_FLAG"] == 0)
                return Sharing(self.sheet, item, normal, readouts["Y"], self.parameters, label.line)
        return None

    def _without_the_files_dv(self, dynamics: dict[Any, Expr], observed: Any) -> dict[Expr, Expr]:
        """A run that only simulates reads the file's DV, as it does in NONMEM."""
        given = list(observed.values()) if isinstance(observed, dict) else [observed]
        if self.steps.only_simulates or all(isinstance(x, LogDensity) for x in given):
            return {}
        plain = len(given) == 1 and not self._observations.standard
        new = fed_back(self.sheet, self.scored, plain)
        in_dynamics = not new.keys().isdisjoint(found(dynamics.values(), "column"))
        return fed_back(self.sheet, self.scored, False) if in_dynamics else new

    def _model(self, roots: dict[Any, Expr]) -> Model:
        readouts = {name: roots.pop(name) for name in READOUTS}
        self.sharing = self._sharing(readouts)
        if self.sharing and self.sharing.depth and self.steps.method in ("fo", "foce", "focei"):
            self.notes.append(
                "Each row of a record is taken given those before it. That is the same likelihood, but "
                "may be another linearization."
            )
        self.final = sheet = copy(self.sheet)
        sheet.steps = list(sheet.steps)
        self._observations = seen = Observations(
            readouts,
            sheet,
            self.scored,
            self.parameters,
            self.line,
            self.steps.only_simulates,
            self._carriers,
            self.sharing,
        )
        recalled = self._without_the_files_dv(roots, seen.observed)
        dynamics = substitute(substitute(roots, seen.renamed), recalled)
        bound = self.kinetics.closed_forms(dynamics) if self.kinetics else {}
        arguments = self.kinetics.arguments(substitute(dynamics, bound)) if self.kinetics else {}
        # Our time is known to change on every row, which makes for a faster kernel.
        self._in_order = "TIME" in sheet and bool(
            self.kinetics or (np.diff(sheet.frame["TIME"]) >= 0)[~sheet.first[1:]].all()
        )
        if self._in_order and column("TIME") not in set(found(dynamics.values(), "column")):
            bound[column("TIME")] = time
        self._later.append(bound)

        def placed(distribution: Any) -> Any:
            arguments = substitute(substitute(distribution.arguments, seen.renamed), recalled)
            return distribution.of(substitute(arguments, bound))

        several = isinstance(seen.observed, dict)
        observed = {key: placed(x) for key, x in seen.observed.items()} if several else placed(seen.observed)
        bare = Model(observed, seen.by, **arguments).spec
        self._known = set(bare.nodes)
        groups = self.parameters.groups(self._known)
        model = Model(observed, seen.by, **arguments, correlated=groups, outputs=self._outputs(bare))
        correlations = {name: x for name, x in self.parameters.correlations().items() if name in model.params}
        return model.fix(**{name: init for name, (init, fixed) in correlations.items() if fixed})

    def in_model(self, roots: Mapping[K, Expr]) -> dict[K, Expr]:
        """Values of the code in terms of the model. What it does not use stands at its initial value."""
        roots = substitute(
            roots,
            self.memory.values
            | self._carrying.tabled
            | {kept("MIXEST"): self.program.mixture.get("MIXNUM", ZERO)},
        )
        for replacements in self._later:
            roots = substitute(roots, replacements)
        sds = {eta.sd for eta in self.parameters.etas if eta.node in self._known}
        others = [node for node in found(roots.values(), "param", "effect") if node not in self._known | sds]
        return substitute(roots, {x: expression(x.value.init) if x.op == "param" else ZERO for x in others})

    def _outputs(self, bare: Specification) -> dict[str, Expr]:
        """The tabled variables that need nothing more than the model does.

        Also a parameter that the graph alone would cut short, as before IF (SEX.EQ.1) CL = CL*THETA(4).
        """
        variables = self.program.variables
        own = self.in_model({x.name: variables[x.name] for x in bare.effects if x.name in variables})
        guessed, stated = individual_parameters(bare), individual_parameters(bare.changed(outputs=own))
        tabled = [source for table in self.tables for source, _ in table.columns]
        tabled += [name for name, value in stated.items() if guessed.get(name) is not value]
        names = [
            x for x in tabled if x in variables and x not in (*_DIAGNOSTICS, "Y") and x not in self.final
        ]
        leaves = ("kept", "epsilon", "column", "state", "concentration", "subpopulation", "param", "time")
        outputs = self.in_model({name: variables[name] for name in names})
        known = self._known - {column("DV")}
        return {name: x for name, x in outputs.items() if set(found([x], *leaves)) <= known}

    def _options(self) -> dict[str, Any]:
        meant = {"ID", "DV", "MDV", *self._observations.standard, *["TIME"] * self._in_order}
        meant |= {"EVID", "CMT", *DOSE_ITEMS} if self.kinetics else set()
        roles = {header: standard_name(header) for header in self.final.frame}
        # Other labels mean nothing to NONMEM, however standard they look to us.
        columns = {
            role: role if role in meant and role in roles else None
            for x, role in roles.items()
            if role and x not in meant
        }
        options: dict[str, Any] = {"ties": "peak", "strict": False} | (
            {"columns": columns} if columns else {}
        )
        options |= {"limit": "truncate"} if "LIMIT" in meant else {}
        if self._hyperparameters and self.steps.uses_prior:
            free = self.model.spec.free_names
            options["prior"] = prior(self._hyperparameters, self.parameters, free, self.steps.bayesian)
        return options


def _refuse_routines(problem: Problem) -> None:
    for option in problem.options("SUBROUTINES") if problem.all("PRED") else ():
        if option.name not in ("DP", "SP"):
            raise option.line.unsupported(f"The routine {option.name}, beside $PRED,")


def _levels(problem: Problem, labels: Mapping[str, str], etas: int) -> dict[int, str]:
    """The column of each eta, from 0, that $LEVEL lists."""
    levels: dict[int, str] = {}
    for option in problem.options("LEVEL"):
        if option.name not in labels or not option.grouped:
            raise option.line.error("$LEVEL takes a data item and its etas, as in SID=(3[1],4[2]).")
        numbers = number_list(re.sub(r"\[[^\]]*\]", "", option.value), option.line, etas)
        levels |= {k - 1: labels[option.name] for k in numbers}
        if len(set(levels.values())) > 1:
            raise option.line.unsupported("A second data item in $LEVEL")
    return levels
