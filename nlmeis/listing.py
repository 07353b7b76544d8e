"""What tab completion and `help` show of an object."""

from collections.abc import Iterable


def _shown(owner: type, names: Iterable[str]) -> list[str]:
    unlisted = {name for base in owner.__mro__ for name in vars(base).get("_unlisted", ())}
    listed = getattr(owner, "_listed", None)
    public = [name for name in names if name not in unlisted]
    return public if listed is None else [name for name in public if name in listed or name.startswith("_")]


class _ListedType(type):
    def __dir__(cls) -> list[str]:
        return _shown(cls, super().__dir__())


class Listed(metaclass=_ListedType):
    # A subclass names in `_unlisted` what serves the rest of the package, and is no promise to users.
    # Where that is nearly all, it names the rest in `_listed`.
    __slots__ = ()

    def __dir__(self) -> list[str]:
        return _shown(type(self), super().__dir__())
