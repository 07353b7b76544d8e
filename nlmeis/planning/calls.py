"""The calls of a model that design a study."""

from collections.abc import Iterable, Mapping, Sequence
from math import inf
from typing import Any

import numpy as np

from ..analysis.inferring.uncertainty import warn_of_initial_values
from ..arguments import one_of, probability, whole_number
from ..binding.counting import counted_as_in
from ..data import Reading
from ..errors import ModelError
from ..model.methods import Described, Values
from ..simulation.replicates import Limit
from ..simulation.running import Running
from .expected import METHODS, TOL, exact_information, first_order_information, prior_information
from .information import Information
from .optimal import OptimalTimes, optimal_times
from .power import Power, power
from .protocol import GroupSize, Protocol, Recording
from .visits import Visits, window_columns

_MOST_SUBJECTS, _MOST_REPLICATES = 10**6, 10**5


class Planning(Described):
    def _protocol(self, given: Mapping[str, Any], apart: tuple[str, ...] = ()) -> Protocol:
        """From the arguments that the calls share."""
        Reading(**given["reading"])
        warn_of_initial_values(self.spec, given["params"])
        recording = Recording(given["lloq"], given["uloq"], given["events"])
        values = self.spec.values(given["params"])
        return Protocol(
            self.spec, given["data"], values, given["group_size"], recording, given["reading"], apart
        )

    def information(
        self,
        data: Any,
        params: Values = None,
        method: str = "is",
        *,
        group_size: GroupSize = 1,
        prior: Any = None,
        lloq: Limit = None,
        uloq: Limit = None,
        events: str = "exact",
        tol: float = TOL,
        seed: int = 0,
        threads: int | None = None,
        client: Any = None,
        progress: bool = True,
        **reading: Any,
    ) -> Information:
        """The expected information of a planned study, with the standard errors and shrinkage to expect.

        Parameters
        ----------
        data : DataFrame or path
            The planned doses and observations. DV is not needed.
        params : dict or Series
            The true values, such as `fit.params`, or `model.params` for the initial ones.
        method : "is" or "fo"
            Exact, from simulated subjects; or the block-diagonal linearization, for normal observations.
        group_size : number, column or dict by ID
            How many subjects each of the table's stands for.
        prior : optional
            What is known already, as in `fit`, or the information of another study. It is added.
        lloq, uloq, events
            How values are censored and events are timed, as in `simulate`.
        tol : float
            The relative Monte Carlo error of the standard errors.
        seed, threads, client, progress, **reading
            As in `fit`.

        Returns
        -------
        Information
            With `matrix`, `bse`, `rse`, `shrinkage`, `logdet` and `efficiency`.

        Examples
        --------
        >>> plan = pd.DataFrame({"ID": 1, "TIME": [0, 0.5, 2, 8, 24], "AMT": [320, 0, 0, 0, 0]})
        >>> rse = model.information(plan, fit.params, group_size=40).rse
        """
        one_of("method", method, METHODS)
        seed, running = whole_number("seed", seed, -inf), Running.of(threads, client, progress)
        protocol = self._protocol(locals())
        tol, known = probability("tol", tol), prior_information(protocol, prior)
        if method == "fo":
            return first_order_information(protocol, known, running.threads)
        return exact_information(protocol, known, tol, seed, running)

    def optimize_times(
        self,
        data: Any,
        params: Values = None,
        method: str = "fo",
        *,
        windows: Any,
        names: Sequence[str] | None = None,
        by: str | None = None,
        spacing: float = 0.0,
        group_size: GroupSize = 1,
        prior: Any = None,
        lloq: Limit = None,
        uloq: Limit = None,
        events: str = "exact",
        seed: int = 0,
        threads: int | None = None,
        client: Any = None,
        progress: bool = True,
        **reading: Any,
    ) -> OptimalTimes:
        """Move a planned study's samples to the times that maximize the determinant of its information.

        Samples that are planned at the same time move together, in all subjects.

        Parameters
        ----------
        data, params
            As in `information`.
        method : "fo" or "is"
            The information to maximize. The exact one serves any model, and takes far longer.
        windows : pair of numbers, dict of pairs, or pair of columns
            (0, 48) frees every sample between those times. {1: (0.5, 2)} frees the one planned at 1.
            ("TMIN", "TMAX") reads each row's window from the table. Other samples stay.
        names : list of str, optional
            Only the precision of these counts, although all are estimated (Ds-optimality).
        by : str, optional
            A column whose groups each get times of their own, such as the arm or ID.
        spacing : float
            The least time between a subject's visits. Without it, optimal designs often repeat a time.
        group_size, prior, lloq, uloq, events, seed, threads, client, progress, **reading
            As in `information`.

        Returns
        -------
        OptimalTimes
            With the new table `data`, its `times` and `information`, and its `efficiency` against the old.

        Examples
        --------
        >>> plan = pd.DataFrame({"ID": 1, "TIME": [0, 4, 8, 12], "AMT": [320, 0, 0, 0]})
        >>> model.optimize_times(plan, fit.params, windows=(0.25, 24), group_size=40).efficiency > 1
        True
        """
        one_of("method", method, METHODS)
        seed, running = whole_number("seed", seed, -inf), Running.of(threads, client, progress)
        apart = (*window_columns(windows), *([by] if isinstance(by, str) else []))
        protocol = self._protocol(locals(), apart)
        visits, known = Visits(protocol, windows, by), prior_information(protocol, prior)
        return optimal_times(visits, by, names, spacing, method, known, seed, running)

    def power(
        self,
        reduced: "Planning",
        data: Any,
        params: Values = None,
        *,
        subjects: int | Iterable[int] | None = None,
        alpha: float = 0.05,
        replicates: int = 0,
        group_size: GroupSize = 1,
        lloq: Limit = None,
        uloq: Limit = None,
        events: str = "exact",
        tol: float = 0.01,
        seed: int = 0,
        threads: int | None = None,
        client: Any = None,
        progress: bool = True,
        **reading: Any,
    ) -> Power:
        """The chance that `lr_test` rejects a reduced model if this one is true, against the study's size.

        Parameters
        ----------
        reduced : Model
            Nested in this one, such as `model.fix(effect=0)`.
        data, params
            As in `information`. `params` are this model's, with the effect to detect.
        subjects : int or list of int, optional
            Total sizes, with the arms in their planned proportions. By default a quarter of the planned size
            to four times it.
        alpha : float
            The level of the test.
        replicates : int
            Check the power by simulating so many trials of each size, and fitting both models to each.
        tol : float
            The Monte Carlo error of the power.
        group_size, lloq, uloq, events, seed, threads, client, progress, **reading
            As in `information`.

        Returns
        -------
        Power
            With a `table` by size, and `sample_size(0.8)`.

        Examples
        --------
        >>> found = model.power(model.fix(ka=1.0), fit.data, fit.params, subjects=[12, 24], tol=0.05)
        """
        if not isinstance(reduced, Planning):
            raise ModelError(f"power takes the reduced model first, not a {type(reduced).__name__}.")
        seed, running = whole_number("seed", seed, -inf), Running.of(threads, client, progress)
        alpha, tol = probability("alpha", alpha), probability("tol", tol)
        replicates = whole_number("replicates", replicates, 0, _MOST_REPLICATES)
        protocol = self._protocol(locals())
        if subjects is None:
            subjects = np.clip(np.ceil(protocol.sizes.sum() * 2.0 ** np.arange(-2, 3)), 2, _MOST_SUBJECTS)
        listed = subjects if isinstance(subjects, Iterable) else [subjects]
        sizes = sorted({whole_number("subjects", size, 1, _MOST_SUBJECTS) for size in listed})
        if not sizes:
            raise ModelError("subjects takes at least one size.")
        null = counted_as_in(reduced.spec, data, reading, scored=False)
        return power(protocol, null, sizes, alpha, replicates, tol, seed, running)
