"""`read_nonmem`, and the run that it returns."""

import re
from io import StringIO
from os import PathLike
from pathlib import Path, PureWindowsPath
from typing import Any

import pandas as pd

from ..arguments import whole_number
from ..data.names import suggestion
from ..data.reading import from_file
from ..errors import ModelError
from ..front import Fit, Model
from ..listing import Listed
from ..model.expression import Expr
from .algebra import found
from .dataset import as_text, data_path, dataset
from .files import SUFFIXES, Numbering, check_targets, result_texts, table_text, write_texts
from .program import BLOCKS
from .records import Problem, Record, read_problems
from .results import FINAL, in_our_names, read_ext
from .script import script
from .steps import read_steps
from .tables import run_values, simulated_values
from .translation import Translation

_INHERITED = (*BLOCKS, "SUBROUTINES", "MODEL", "ABBREVIATED", "INPUT", "DATA")
_INITIALS = ("THETA", "OMEGA", "SIGMA")


class Run(Listed):
    """A NONMEM run: `run.model.fit(run.data, **run.options)` is its exact fit.

    Attributes
    ----------
    model : Model
        At the initial estimates.
    data : DataFrame
        The rows that NONMEM would use, with any columns that the model needs beside the items.
    options : dict
        The keyword arguments that keep NONMEM's meaning.
    method : str or None
        Our name for the method of the last estimation step.
    estimates : Series or None
        NONMEM's final estimates in our names, if its `.ext` file is there.
    notes : list of str
        What differs from NONMEM's run, short of the model.

    Examples
    --------
    >>> run = nl.read_nonmem("run1.mod")
    >>> run.method
    'focei'
    """

    _unlisted = ("path", "steps", "translation", "reported", "file_names", "check_folder")

    model: Model
    data: pd.DataFrame
    options: dict[str, Any]

    def __init__(self, path: Path, problem: Problem, source: Path | StringIO) -> None:
        self.path, self.steps = path, read_steps(problem)
        self._source = source.getvalue() if isinstance(source, StringIO) else source.resolve()
        self.translation = translation = Translation(problem, dataset(problem, source), self.steps)
        self.model = translation.model
        self.data = translation.final.frame.copy()
        self.options = translation.options
        if isinstance(source, Path):
            from_file(self.data, source)
        self.method, self.notes = self.steps.method, list(translation.notes)
        self.reported, self.estimates = read_ext(path.with_suffix(".ext"), problem.number), None
        if self.reported:
            layout = translation.parameters.layout()
            self.estimates = in_our_names(self.reported.rows[FINAL], layout, self.model.spec)
            # An old-style prior is listed among the estimates.
            extra = [x for label, x in self.reported.rows[FINAL].items() if label not in layout][:-1]
            if self.estimates is None or (any(extra) and not problem.all("PRIOR")):
                self.reported = self.estimates = None
                self.notes.append(f"{path.with_suffix('.ext').name} is passed over: it is of another model.")

    def __repr__(self) -> str:
        return "\n".join([f"{self.path.name}, with {len(self.data):,} rows", repr(self.model), *self.notes])

    def __getitem__(self, name: str) -> Expr:
        """A variable of the code as it stands at the end of a row, such as `run["AUC"]`."""
        variables = self.translation.program.variables
        key = name if name in variables else str(name).upper()
        if key not in variables:
            raise ModelError(f"The code sets no variable {name!r}.{suggestion(name, variables)}")
        value = self.translation.in_model({key: variables[key]})[key]
        if found([value], "epsilon", "kept"):
            raise ModelError(f"{key} reads an epsilon or a kept value that the model lacks.")
        return value

    def script(self) -> str:
        """Python that sets `model`, `data` and `options` to this run's, without the control stream.

        Returns
        -------
        str

        Examples
        --------
        >>> script = nl.read_nonmem("run1.mod").script()
        """
        translation = self.translation
        variables = translation.in_model(translation.program.variables)
        names = {node: name for name, node in reversed(variables.items())}
        records = [
            f"${record.name} " + " ".join(" ".join(line.text.split()) for line in record.lines).strip()
            for record in translation.problem.records
            if record.name in ("INPUT", "DATA")
        ]
        source = repr(str(self._source))
        if isinstance(self._source, str):
            source = f"io.StringIO(\n{_literals(self._source.splitlines(), 8)}\n    )"
        data = f"read_dataset(\n    {source},\n{_literals(records, 4)},\n)"
        return script(translation.model.spec, names, data, translation.final.steps, translation.options)

    def file_names(self) -> list[str]:
        """Of what `write` writes."""
        results = [] if self.steps.only_simulates else [self.path.stem + suffix for suffix in SUFFIXES]
        return list(
            dict.fromkeys([*results, *(table.name for table in self.translation.tables if table.name)])
        )

    def check_folder(self, folder: Path, overwrite: bool, remedy: str) -> None:
        """Refuse a folder in which `write` could replace NONMEM's files, or ours unasked."""
        if folder.exists() and folder.samefile(self.path.parent):
            raise ModelError(f"{folder} is the run's own folder, where NONMEM's files belong. Use another.")
        theirs = [
            self.path.parent / PureWindowsPath(table.file).as_posix()
            for table in self.translation.tables
            if table.name
        ]
        theirs += [self._source] if isinstance(self._source, Path) else []
        check_targets(folder, self.file_names(), overwrite, remedy, theirs)

    def write(
        self, fit: Fit | None, folder: str | PathLike, overwrite: bool = False, seed: int | None = None
    ) -> None:
        """Write the run's `$TABLE` files, and its `.ext`, `.phi` and `.cov`, in NONMEM's layout.

        Parameters
        ----------
        fit : Fit or None
            Of the run's model and data. A run that only simulates takes None, and writes its tables.
        folder : path
            Not the run's own: NONMEM's files are never replaced.
        overwrite : bool
            Replace the files that an earlier call wrote.
        seed : int, optional
            Of a simulation, in place of the run's.

        Examples
        --------
        >>> run = nl.read_nonmem("run1.mod")
        >>> run.write(run.model.fit(run.data, **run.options), "exact")
        """
        translation, texts = self.translation, dict[str, str]()
        folder = Path(folder).expanduser()
        self.check_folder(folder, overwrite, "overwrite=True")
        if (fit is None) != self.steps.only_simulates:
            raise ModelError("write takes a fit, unless the run only simulates; then it takes None.")
        if fit is None:
            subproblems = simulated_values(
                translation, self.steps.seed if seed is None else whole_number("seed", seed, 0)
            )
        elif set(fit.spec.nodes) != set(translation.model.spec.nodes) or not fit.data.equals(
            translation.final.frame
        ):
            raise ModelError("The fit is not of this run's model and data. nl.write_nonmem writes any fit.")
        else:
            values, parameters = run_values(translation, fit), translation.parameters
            numbering = Numbering(parameters.layout(), parameters.initial(), parameters.effect_columns())
            subproblems, texts = iter([values]), result_texts(fit, numbering, values, self.path.stem)
        parts: dict[str, list[str]] = {table.name: [] for table in translation.tables if table.name}
        for values in subproblems:
            for table in (table for table in translation.tables if table.name):
                parts[table.name].append(table_text(table, values, first=not parts[table.name]))
        write_texts(folder, {name: "".join(own) for name, own in parts.items()} | texts)


def _literals(lines: list[str], indent: int) -> str:
    return "\n".join(" " * indent + repr(line + "\n") for line in lines)


def read_nonmem(
    path: str | PathLike, data: pd.DataFrame | str | PathLike | None = None, problem: int | None = None
) -> Run:
    """Read a NONMEM control stream, with its data and its results. Nothing in it is executed.

    Parameters
    ----------
    path : path
    data : DataFrame or path, optional
        It replaces the file that `$DATA` names. `$INPUT` names its columns by position.
    problem : int, optional
        Which `$PROBLEM` to read, from 1. By default the last that has an `$ESTIMATION`, or else the first.

    Returns
    -------
    Run

    Raises
    ------
    ModelError
        With the file and line, for whatever changes the likelihood and is not supported.

    Examples
    --------
    >>> run = nl.read_nonmem("run1.mod")
    >>> fit = run.model.fit(run.data, **run.options)
    """
    path = Path(path).expanduser()
    problems = read_problems(path)
    estimating = [each.number for each in problems if each.all("ESTIMATION")]
    number = [1, *estimating][-1] if problem is None else whole_number("problem", problem, 1, len(problems))
    chosen = _completed(problems[:number])
    if not isinstance(data, pd.DataFrame | str | PathLike | None):
        raise ModelError(f"data must be a DataFrame or a path, not a {type(data).__name__}.")
    data = data_path(chosen, path.parent) if data is None else data
    try:
        return Run(
            path, chosen, as_text(data, chosen) if isinstance(data, pd.DataFrame) else Path(data).expanduser()
        )
    except ModelError as error:  # the limits of any model come without a place
        raise error if str(error).startswith(str(path)) else ModelError(f"{path}: {error}") from None


def _refuse_used_data(before: Problem, problem: Problem, earlier: Record) -> None:
    """Refuse data that are what the problem before has left of them."""
    if before.all("SIMULATION") and not problem.all("DATA"):
        raise problem.records[0].head.unsupported("Using the data that the problem before simulated")
    words = [" ".join(line.text for line in each.lines("DATA")).upper() for each in (before, problem)]
    if words[1] and re.search(r"\bN?REC", words[0]) and not re.search(r"\bREW", words[1]):
        raise earlier.head.unsupported("Reading on from RECORDS in the next problem, without REWIND,")


def _completed(problems: list[Problem]) -> Problem:
    """The last of them, with the records that it takes from those before it."""
    whole = problems[0]._replace(records=[])
    for problem in problems:
        for record in problem.all("MSFI") if not whole.records else ():
            raise record.head.unsupported("$MSFI, which reads a binary file of NONMEM's,")
        own = [x for x in problem.records if x.name != "DATA" or [i.text for i in x.items()[:1]] != ["*"]]
        if problem is problems[-1] and (data := whole.all("DATA")):
            _refuse_used_data(whole, problem._replace(records=own), data[0])
        taken = {*_INHERITED, *_INITIALS * bool(problem.all("MSFI"))} - {record.name for record in own}
        whole = problem._replace(records=own + [record for record in whole.records if record.name in taken])
    # A design's GROUPSIZE is how many subjects each of the file's stands for, which is what REPL says.
    if size := read_steps(whole).group_size:
        whole.needs("DATA").lines.append(size.line._replace(text=f"REPL={size.value}"))
    return whole
