"""NONMEM's control streams as models, and fits in the layout of its files."""

from ..model.functions import UNDEFINED
from ..priors import InverseWishart
from .dataset import read_dataset
from .run import Run
from .sheet import computed

__all__ = ["UNDEFINED", "InverseWishart", "Run", "computed", "read_dataset"]
__dir__ = __all__.copy
