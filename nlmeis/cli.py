"""The command line: `nlmeis demo`, `fit`, `select`, `compare` and `report`."""

import argparse
import io
import os
import runpy
import sys
import traceback
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from . import __version__, datasets
from .analysis.methods.diagnostics import TABLE_FILES
from .analysis.reporting.files import as_csv, refuse_existing
from .building.structure import ABSORPTIONS, ELIMINATIONS, ERRORS
from .data.options import CHOICES
from .errors import DataError, ModelError
from .estimation.settings import METHODS
from .front import Fit, Model, load
from .model.blocks import compartments, lognormal, param
from .model.distributions import Normal
from .nonmem.comparison import comparison
from .nonmem.files import FIT_SUFFIXES, check_targets, write_nonmem
from .nonmem.run import Run, read_nonmem
from .results.comparison import compare
from .selecting import select_model
from .writing import write_whole

NOT_CONVERGED, BAD_INPUT, INTERRUPTED = 1, 2, 130
FIT_FILE, REPORT_FILE = "fit.nlmeis", "report.html"
RUNS_FILE, KEPT_FOLDER = "runs.csv", "fits"
OUR_FILES = (FIT_FILE, *TABLE_FILES, REPORT_FILE)
_READING = (*CHOICES, "encoding")
_SETTINGS = ("method", "seed", "tol", "draws", "threads", "max_time", "strict", *_READING)


def main(arguments: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a console may lack a name's letters
    options = _parser().parse_args(arguments)
    try:
        return options.run(options)
    except (ValueError, OSError) as error:  # DataError and ModelError are ValueErrors
        flags = [f"--{name.replace('_', '-')}" for name in _READING if f"{name}=" in str(error)]
        flags += ["--no-strict"] * ("strict=" in str(error))
        flags += ["--column NAME=HEADER, or NAME= for None"] * ("columns=" in str(error))
        print(f"nlmeis: {error}" + f"\nHere that is {' or '.join(flags)}." * bool(flags), file=sys.stderr)
        return BAD_INPUT
    except KeyboardInterrupt as error:
        print(f"nlmeis: {str(error) or 'Stopped.'}", file=sys.stderr)
        return INTERRUPTED


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "nlmeis", description="Fit mixed-effects models by their exact likelihood."
    )
    parser.add_argument("--version", action="version", version=f"nlmeis {__version__}")
    commands = parser.add_subparsers(required=True, metavar="command")
    commands.add_parser("demo", help="fit theophylline exactly and by Laplace").set_defaults(run=_demo)

    fit = commands.add_parser("fit", help="fit a model; write the fit, its tables and a report")
    model = "a NONMEM control stream, or a .py file that sets model = nl.Model(...), which is run"
    fit.add_argument("model", type=Path, help=model)
    fit.add_argument(
        "data", type=Path, nargs="?", help="the table, if the model's file names none or another"
    )
    fit.add_argument("--out", type=Path, metavar="FOLDER", help="by default, NAME_nlmeis for NAME.mod")
    fit.add_argument("--problem", type=int, help="which $PROBLEM of a control stream, from 1")
    fit.add_argument(
        "--nonmem", action="store_true", help="also write the fit in the layout of NONMEM's files"
    )
    fit.add_argument("--method", choices=METHODS)
    fit.add_argument("--tol", type=float, help="the Monte Carlo standard error of -2 log L to reach")
    fit.add_argument("--draws", type=int, help="a fixed number of draws per subject, in place of --tol")
    fit.add_argument("--max-time", type=float, metavar="SECONDS", help="then stop, at the best estimates")
    fit.add_argument("--start", type=Path, metavar="FIT", help="a stored fit to take initial values from")
    fit.add_argument("--covariates", choices=CHOICES["covariates"])
    fit.set_defaults(run=_fit)

    select = commands.add_parser("select", help="search for a pharmacokinetic model of a table")
    select.add_argument("data", type=Path, help="the table")
    select.add_argument(
        "--out", type=Path, metavar="FOLDER", help="a search that was stopped resumes from it"
    )
    select.add_argument("--covariates", nargs="+", metavar="COLUMN", help="to try on the parameters")
    select.add_argument("--criterion", type=_criterion, help="bic, aic, or a number for each parameter")
    select.add_argument("--compartments", nargs="+", type=int, choices=(1, 2, 3))
    for name, choices in (("absorption", ABSORPTIONS), ("elimination", ELIMINATIONS), ("error", ERRORS)):
        select.add_argument(f"--{name}", nargs="+", choices=list(choices))
    select.add_argument("--effects", nargs="*", metavar="PARAMETER", help="those that may vary")
    select.add_argument("--lag", action=argparse.BooleanOptionalAction)
    select.add_argument("--no-correlations", dest="correlations", action="store_false", default=None)
    select.add_argument("--occasions", metavar="COLUMN", help="by default OCC; '' for none")
    select.add_argument("--covariates-from", choices=CHOICES["covariates"], help="fit's --covariates")
    select.set_defaults(run=_select)
    for command in (fit, select):
        _add_shared_options(command)

    side_by_side = commands.add_parser("compare", help="print stored fits side by side")
    side_by_side.add_argument("fits", type=Path, nargs="+", metavar="FIT", help="a stored fit, or its folder")
    side_by_side.set_defaults(run=_compare)

    report = commands.add_parser("report", help="write the report of a stored fit")
    report.add_argument("fit", type=Path, metavar="FIT", help="a stored fit, or its folder")
    report.add_argument("--out", type=Path, metavar="FILE", help="by default, an .html file beside the fit")
    report.set_defaults(run=_report)
    for command in (fit, select, report):
        command.add_argument("--overwrite", action="store_true", help="replace files that exist")
    return parser


def _add_shared_options(command: argparse.ArgumentParser) -> None:
    command.add_argument("--seed", type=int)
    command.add_argument("--threads", type=int)
    column = "the header of a standard column, as in ID=Subject; RATE= says that RATE is not one"
    command.add_argument(
        "--column", type=_column, action="append", default=[], metavar="NAME=HEADER", help=column
    )
    for name in ("limit", "ties", "gaps", "risk_from", "clock"):
        command.add_argument(f"--{name.replace('_', '-')}", choices=list(filter(None, CHOICES[name])))
    lenient = "take the first reading of a table that has two"
    command.add_argument("--no-strict", dest="strict", action="store_false", default=None, help=lenient)
    command.add_argument("--encoding", help="of a table that is not UTF-8, such as cp1252")


def _criterion(text: str) -> str | float:
    return text if text.isalpha() else float(text)


def _column(text: str) -> tuple[str, str | None]:
    name, equals, header = text.partition("=")
    if not equals:
        raise argparse.ArgumentTypeError(f"write NAME=HEADER, as in ID=Subject, not {text!r}")
    return name, header or None


def _demo(options: argparse.Namespace) -> int:
    ka, cl, v = lognormal("ka", 1.0, sd=0.55), lognormal("cl", 2.0), lognormal("v", 25.0)
    model = Model(Normal(compartments(cl=cl, v=v, ka=ka), param("add", 1.0, lower=0)))
    data = datasets.load("theophylline")
    print(f"Theophylline: {data.attrs['credit']}\n\n{model}\n", flush=True)
    exact, laplace = model.fit(data), model.fit(data, method="laplace")
    print(f"{exact.summary()}\n\nBeside Laplace's approximation:\n{compare(exact=exact, laplace=laplace)}")
    return 0 if exact.converged and laplace.converged else NOT_CONVERGED


def _fit(options: argparse.Namespace) -> int:
    folder = options.out or Path(f"{options.model.stem}_nlmeis")
    refuse_existing([] if options.overwrite else [folder / name for name in OUR_FILES], "--overwrite")
    _refuse_to_replace(options.data, [folder / name for name in OUR_FILES])
    settings = {name: value for name in _SETTINGS if (value := getattr(options, name)) is not None}
    settings |= {"start": _load(options.start)} if options.start else {}
    settings |= {"columns": dict(options.column)} if options.column else {}
    if options.model.suffix.lower() != ".py":
        return _fit_run(read_nonmem(options.model, options.data, options.problem), folder, settings, options)
    given = _script(options.model)
    if options.data is None and "data" not in given:
        raise ModelError(f"Name a table after {options.model}, which does not set a variable named data.")
    settings = _merged(given.get("options", {}), settings)
    _refuse_to_replace(options.data or given["data"], [folder / name for name in OUR_FILES])
    theirs = [folder.resolve().name + suffix for suffix in FIT_SUFFIXES if options.nonmem]
    check_targets(folder, theirs, options.overwrite, "--overwrite")
    folder.mkdir(parents=True, exist_ok=True)  # now, so that a long fit does not end with nowhere to go
    fit = given["model"].fit(options.data or given["data"], **settings)
    _write(fit, folder, theirs)
    if options.nonmem:
        write_nonmem(fit, folder / folder.resolve().name, overwrite=True)
    print(f"\nWrote {', '.join([*OUR_FILES, *theirs])} in {folder}")
    return 0 if fit.converged else NOT_CONVERGED


def _fit_run(run: Run, folder: Path, settings: dict[str, Any], options: argparse.Namespace) -> int:
    """What the control stream asks for: a simulation, an evaluation, or else a fit."""
    run.check_folder(folder, options.overwrite, "--overwrite")
    names, steps = run.file_names(), run.steps
    for name in set(names) & set(OUR_FILES):
        raise ModelError(f"{run.path}: a table cannot be named {name}, as a file of the fit is.")
    for note in run.notes:
        print(f"Note: {note}", file=sys.stderr)
    if steps.only_simulates:
        run.write(None, folder, overwrite=True, seed=options.seed)
        print(f"The run only simulates. Wrote {', '.join(names) or 'no table'} in {folder}")
        return 0
    if steps.replicates or not run.translation.problem.all("ESTIMATION"):
        raise ModelError(
            f"{run.path} does not estimate from its own data. In Python, nl.read_nonmem gives its model and "
            "its table, to simulate, fit or plan a study with."
        )
    folder.mkdir(parents=True, exist_ok=True)
    estimate = run.model.fit if steps.estimates else run.model.evaluate
    fit = estimate(run.data, **_merged(run.options, settings))
    _write(fit, folder, names)
    run.write(fit, folder, overwrite=True)
    if run.reported:
        print(f"\n{comparison(run, fit, options.threads)}")
    print(f"\nWrote {', '.join([*OUR_FILES, *names])} in {folder}")
    return NOT_CONVERGED if fit.estimate.problems else 0


def _merged(own: dict[str, Any], flags: dict[str, Any]) -> dict[str, Any]:
    """A model file's options, as the command line changes them."""
    columns = (own.get("columns") or {}) | flags.get("columns", {})
    return own | flags | ({"columns": columns} if columns else {})


def _refuse_to_replace(source: Any, targets: Sequence[Path]) -> None:
    for target in targets if isinstance(source, str | Path) else ():
        if target.exists() and target.samefile(source):
            raise ModelError(f"{target} is this command's input, so it is not replaced. Give another --out.")


def _write(fit: Fit, folder: Path, later: Sequence[str]) -> None:
    fit.save(folder / FIT_FILE)
    # Should a later step fail, nothing may be left from another fit. Emptied files keep their permissions.
    write_whole({path: b"" for name in (*OUR_FILES[1:], *later) if (path := folder / name).exists()})
    print(fit.summary(), flush=True)
    fit.report(folder / REPORT_FILE, overwrite=True, title=folder.resolve().name)
    fit.write_tables(folder, overwrite=True)


def _select(options: argparse.Namespace) -> int:
    folder = options.out or Path(f"{options.data.stem}_nlmeis")
    paths = [folder / name for name in (*OUR_FILES, RUNS_FILE)]
    refuse_existing([] if options.overwrite else paths, "--overwrite")
    _refuse_to_replace(options.data, paths)
    options.data.stat()
    given = {name: value for name, value in vars(options).items() if value is not None}
    settings = {name: given[name] for name in given.keys() - {"run", "out", "overwrite", "column"}}
    selection = select_model(**settings, columns=dict(options.column) or None, resume=folder / KEPT_FOLDER)
    selection.best.save(folder / FIT_FILE)
    emptied = {path: b"" for path in paths[1:] if path.exists()}
    write_whole(emptied | {folder / RUNS_FILE: as_csv(selection.runs, index=True)})
    print(selection.summary(), flush=True)
    selection.report(folder / REPORT_FILE, overwrite=True, title=folder.resolve().name)
    selection.best.write_tables(folder, overwrite=True)
    print(f"\nWrote {', '.join([*OUR_FILES, RUNS_FILE])} in {folder}")
    return 0


def _compare(options: argparse.Namespace) -> int:
    # As ./run1, no label can be taken for an option of compare.
    fits: dict[str, Any] = {os.path.join(os.curdir, path): load(_stored(path)) for path in options.fits}
    print(compare(**fits))
    return 0


def _report(options: argparse.Namespace) -> int:
    source = options.fit
    path = options.out or (source / REPORT_FILE if source.is_dir() else source.with_suffix(".html"))
    refuse_existing([] if options.overwrite else [path], "--overwrite")
    _refuse_to_replace(_stored(source), [path])
    _load(source).report(path, overwrite=True, title=source.resolve().name)
    print(f"Wrote {path}")
    return 0


def _script(path: Path) -> dict[str, Any]:
    """The variables that a script sets, `model` among them.

    Like any script, it can import from its own folder.
    """
    path.stat()
    sys.path.insert(0, str(path.resolve().parent))
    try:
        variables = runpy.run_path(str(path))
    except Exception as error:
        lines = [
            frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(path)
        ]
        place = f"{path}, line {lines[-1]}" if lines else path
        raise ModelError(f"{place}: {type(error).__name__}: {error}") from error
    finally:
        sys.path.remove(str(path.resolve().parent))
    if not isinstance(variables.get("model"), Model):
        raise ModelError(f"{path} must set a variable named model to an nl.Model(...).")
    return variables


def _stored(path: Path) -> Path:
    return path / FIT_FILE if path.is_dir() else path


def _load(path: Path) -> Fit:
    if not isinstance(fit := load(_stored(path)), Fit):
        raise DataError(f"{path} holds a posterior, and this command takes a fit.")
    return fit
