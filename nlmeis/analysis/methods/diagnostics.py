"""The methods of a fit that write its tables and its report. They rest on its checks and pictures."""

from os import PathLike
from pathlib import Path
from typing import Any

import pandas as pd

from ...arguments import flag
from ...results.summary import parameter_table
from ...simulation.predict import side_by_side
from ...writing import write_whole
from ..labels import Texts
from ..reporting import files, page, report
from .pictures import Pictures

TABLE_FILES = ("estimates.csv", "subjects.csv", "observations.csv")


class Diagnostics(Pictures):
    def write_tables(self, folder: str | PathLike, overwrite: bool = False) -> None:
        """Write estimates.csv, subjects.csv and observations.csv. Text stays text in a spreadsheet.

        Parameters
        ----------
        folder : str or path
            It is created if need be.
        overwrite : bool
            Whether to replace a file that exists.

        Examples
        --------
        >>> fit.write_tables("run1")
        """
        paths = [Path(folder, name).expanduser() for name in TABLE_FILES]
        files.refuse_existing([] if flag("overwrite", overwrite) else paths, "overwrite=True")
        rows = self.table()
        by_subject = side_by_side(
            pd.concat([self.subjects, self.effects], axis=1), self.individuals(), "_fit"
        )
        tables = [
            files.as_csv(parameter_table(self).rename_axis("parameter"), index=True),
            files.as_csv(by_subject, index=True),
            files.as_csv(rows, index=any(name is not None and name not in rows for name in rows.index.names)),
        ]
        paths[0].parent.mkdir(parents=True, exist_ok=True)
        write_whole(dict(zip(paths, tables, strict=True)))

    def report(
        self,
        path: str | PathLike,
        overwrite: bool = False,
        title: str | None = None,
        progress: bool = True,
        *,
        uncertainty: Any = None,
        labels: Texts = None,
        units: Texts = None,
    ) -> None:
        """Write one self-contained page: model, estimates, Monte Carlo error, diagnostics and versions.

        Parameters
        ----------
        path : str or path
            Of the HTML file.
        overwrite : bool
            Whether to replace a file that exists.
        title : str, optional
            By default the file's name.
        progress : bool
            Whether to show a bar after two seconds.
        uncertainty, labels, units : optional
            As in `parameter_table` and the pictures.

        Examples
        --------
        >>> fit.report("run1.html", title="Theophylline")
        """
        path = Path(path).expanduser()
        files.refuse_existing([] if flag("overwrite", overwrite) else [path], "overwrite=True")
        texts = self._labels(labels, units)
        sections = report.sections(self, self._fitted, progress, texts)
        html = page.page(self, title or path.stem, sections, uncertainty, texts)
        write_whole({path: html.encode()})

    def _repr_html_(self) -> str:
        return page.overview(self)
