"""Nonlinear mixed-effects models, fitted by their exact likelihood."""

from . import datasets, nonmem, sampling
from . import keywords as _keywords
from .analysis.methods.pictures import plot_data, plot_forest
from .binding.formula import linear
from .data import read_data
from .errors import ConvergenceWarning, DataError, Interrupted, ModelError
from .estimation.integrals.drawing import AtMode
from .front import Fit, Model, Posterior, load
from .model import parts
from .model.blocks import (
    Dosing,
    column,
    compartments,
    effect,
    last_dose,
    logitnormal,
    lognormal,
    param,
    states,
    subpopulation,
    time,
    time_after_dose,
)
from .model.distributions import (
    Bernoulli,
    Beta,
    Binomial,
    BoxCox,
    Categorical,
    Gamma,
    LogDensity,
    LogNormal,
    NegativeBinomial,
    Normal,
    Ordinal,
    Poisson,
    StudentT,
    TimeToEvent,
    ZeroInflated,
)
from .model.memory import dv, previous
from .noncompartmental import nca
from .nonmem.files import write_nonmem
from .nonmem.run import read_nonmem
from .priors import LKJ
from .results.comparison import compare
from .selecting import select_model
from .using.regimens import regimen

# fmt: off
__all__ = [
    "Model", "Fit", "Posterior", "load", "compare", "select_model", "plot_forest", "AtMode", "LKJ",
    "param", "effect", "lognormal", "logitnormal", "subpopulation", "column", "linear", "dv", "previous",
    "time", "time_after_dose", "last_dose", "states", "compartments", "Dosing", "parts",
    "Normal", "LogNormal", "StudentT", "BoxCox", "Gamma", "Beta", "TimeToEvent", "LogDensity",
    "Bernoulli", "Binomial", "Poisson", "NegativeBinomial", "ZeroInflated", "Ordinal", "Categorical",
    "read_data", "plot_data", "regimen", "nca", "datasets", "read_nonmem", "write_nonmem", "nonmem",
    "DataError", "ModelError", "ConvergenceWarning", "Interrupted", "sampling",
]
# fmt: on
__dir__ = __all__.copy
__version__ = "0.2.0"

_keywords.check_keywords(globals(), __all__)
_keywords.check_keywords(vars(parts), parts.__all__)
