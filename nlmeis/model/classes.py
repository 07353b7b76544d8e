"""What each class of a mixture uses of the model."""

from .blocks import Effect
from .expression import ZERO, Expr, expression, rewrite, walk
from .functions import expand
from .specification import Specification


def effects_in_class(spec: Specification, number: int) -> set[Effect]:
    """The effects that still act on a subject of this class, counted from 1."""

    def unless_times_zero(node: Expr) -> Expr | None:
        return ZERO if node.op == "mul" and any(arg is ZERO for arg in node.args) else None

    roots = [*spec.dynamics(), *spec.arguments()]
    placed = rewrite(roots, lambda node: expression(number) if node is spec.subpopulation else None)
    decided = expand(placed[root] for root in roots)
    roots = [decided[placed[root]] for root in roots]
    pruned = rewrite(roots, unless_times_zero)
    return {node.value for node in walk(pruned[root] for root in roots) if node.op == "effect"}
