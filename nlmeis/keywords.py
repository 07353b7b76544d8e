"""A misspelled option is a bad option like any other, in every public call."""

import re
import sys
from collections.abc import Callable, Iterable
from dataclasses import fields
from functools import wraps
from inspect import isclass, isfunction, signature
from typing import Any

from .data import Reading
from .data.names import suggestion
from .errors import ModelError

_UNEXPECTED = re.compile(r"(?:unexpected keyword|multiple values for(?: keyword)?) argument '(\w+)'")


def _checked(call: Callable) -> Callable:
    @wraps(call)
    def checked(*args: Any, **options: Any) -> Any:
        try:
            return call(*args, **options)
        except TypeError as error:  # Python's own, from this call or from one that it passes its options to
            found = _UNEXPECTED.search(str(error))
            if not found or found[1] not in options or found[1] in signature(call).parameters:
                raise
        parameters = signature(call).parameters
        passes_on = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values())
        known = [*parameters, *(field.name for field in fields(Reading) if passes_on)]
        name = call.__qualname__.rpartition(".__init__")[0] or call.__name__
        raise ModelError(f"{name}() has no option {found[1]!r}.{suggestion(found[1], known)}")

    return checked


def check_keywords(public: dict[str, Any], names: Iterable[str]) -> None:
    """Wrap these functions of a namespace, and the constructors and public methods of these classes."""
    for name, value in [(name, public[name]) for name in names]:
        if isfunction(value) and not hasattr(value, "__wrapped__"):
            public[name] = _checked(value)
            setattr(sys.modules[value.__module__], value.__name__, public[name])  # where pickle looks it up
        for owner in value.__mro__ if isclass(value) else ():
            for key, call in list(vars(owner).items()) if owner.__module__.startswith(__package__) else ():
                if (
                    isfunction(call)
                    and (key == "__init__" or key[0] != "_")
                    and not hasattr(call, "__wrapped__")
                ):
                    setattr(owner, key, _checked(call))
