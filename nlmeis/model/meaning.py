"""Whether a name means the same in two models. In cl * (AGE / 40)**b, cl is the clearance at 40 years."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping

from .expression import Expr, depending_on, expression, rewrite, walk
from .individuals import individual_parameters
from .specification import Specification

_COVARIATES = ("column", "matches", "time")
_PRODUCTS = ("mul", "div", "pow")
Terms = dict[Hashable, dict[Hashable, Expr]]  # by their covariates, and then by their constants


def changed_meaning(ours: Specification, theirs: Specification, names: Iterable[str]) -> str | None:
    """Says which of these shared parameters meet a covariate with other constants. Terms may come and go."""
    first, second, changed = _Graph(ours), _Graph(theirs), dict[str, str]()
    for name in names:
        here, there = first.terms(name), second.terms(name)
        for a, b in ((here[key], there[key]) for key in here if key in there):
            new, old = [a[x] for x in a if x not in b], [b[x] for x in b if x not in a]
            if new and old:
                changed.setdefault(name, f"this model has {new[0]!r} where that one has {old[0]!r}")
    if not changed:
        return None
    verb = "means" if len(changed) == 1 else "may mean"
    return f"{', '.join(changed)} {verb} something else there: {next(iter(changed.values()))}"


def same_model(ours: Specification, theirs: Specification) -> bool:
    """Whether they differ in no more than starting values, bounds and outputs."""

    def bare(node: Expr) -> Expr | None:
        if node.op == "effect":
            return Expr(node.op, value=node.value._replace(sd=node.value.sd.name))
        return Expr(node.op, value=node.value.name) if node.op == "param" else None

    def ids(part: Mapping[str, Expr]) -> dict[str, int]:
        return {key: id(new[node]) for key, node in part.items()}

    def structure(spec: Specification) -> tuple:
        return (
            {key: (type(d), ids(d.arguments)) for key, d in spec.observed.items()},
            [ids(part) for part in (spec.odes, spec.initial, *spec.dosing_rules())],
            {p.name: p.init if p.fixed else None for p in spec.parameters},
        )

    new = rewrite([*ours.roots(), *theirs.roots()], bare)
    return structure(ours) == structure(theirs)


class _Graph:
    def __init__(self, spec: Specification) -> None:
        fixed = {p.name: expression(p.init) for p in spec.parameters if p.fixed}

        def with_centre(node: Expr) -> Expr | None:
            """A fixed parameter in the place of a centre is a constant, and a fixed coefficient is not."""
            last = node.args[1] if node.op in ("div", "sub") else node
            is_centre = last is not node and last.op == "param" and last.value.name in fixed
            return Expr(node.op, (node.args[0], fixed[last.value.name])) if is_centre else None

        new = rewrite(spec.roots(), with_centre)
        roots = [*spec.dynamics(), *spec.arguments(), *(arg for block in spec.blocks for arg in block.args)]
        self._roots = [new[root] for root in roots]
        # The covariates of one of these say nothing of the parameters outside it.
        self._closed = {new[node] for node in (*individual_parameters(spec).values(), *spec.arguments())}
        self._nodes = walk(self._roots)
        unknown = depending_on(self._roots, lambda x: not x.args and x.op not in (*_COVARIATES, "const"))
        self._columns: dict[Expr, frozenset[str]] = {}  # of the nodes that the table alone determines
        for node in (node for node in self._nodes if node not in unknown and node.op != "concentration"):
            name = node.value[0] if node.op == "matches" else node.value or node.op
            if all(arg in self._columns for arg in node.args):
                own = frozenset([name] if node.op in _COVARIATES else [])
                self._columns[node] = own.union(*(self._columns[arg] for arg in node.args))

    def terms(self, name: str) -> Terms:
        """The covariates' terms in the expressions that have this parameter."""
        having = set[Expr]()
        for node in self._nodes:
            if _is(node, name) or (node.op != "concentration" and not having.isdisjoint(node.args)):
                having.add(node)

        def foreign(node: Expr) -> bool:
            return node.op == "concentration" or (node in self._closed and node not in having)

        found: Terms = defaultdict(dict)
        products: dict[Expr, Expr] = {}  # the whole product that each factor stands in
        for node in reversed(walk([root for root in self._roots if root in having], foreign)):
            if foreign(node):
                continue
            products |= dict.fromkeys(node.args if node.op in _PRODUCTS else (), products.get(node, node))
            for term in node.args:
                if not (columns := self._columns.get(term)) or columns == self._columns.get(node):
                    continue
                shown = self._inner(term)
                if not (constants := _constants(shown)) and node.op in _PRODUCTS:  # cl * WT / 70
                    constants = frozenset(self._divisors(products[term]))
                    shown = products[term] if constants else shown
                found[columns][constants] = shown
                if node.op in _PRODUCTS and any(_is(arg, name) for arg in node.args):
                    found[columns, "coefficient"][_constants(term), self._form(term)] = term
        return found

    def _inner(self, term: Expr) -> Expr:
        """Without a coefficient that is a number, which leaves the centre where it is."""
        while term.op in ("exp", "mul", "add", "sub"):
            inner = [arg for arg in term.args if self._columns[arg]]
            if len(inner) > 1 or not _constants(inner[0]) or (term.op == "sub" and inner[0] is term.args[0]):
                break
            term = inner[0]
        return term

    def _divisors(self, product: Expr) -> Iterator[Hashable]:
        for node in walk([product], lambda x: x.op not in _PRODUCTS or bool(self._columns.get(x))):
            if node.op == "div" and not self._columns.get(node):
                base = node.args[1].args[0] if node.args[1].op == "pow" else node.args[1]
                yield from [base.value] if base.op == "const" else []

    def _form(self, term: Expr) -> frozenset:
        """It tells a power from a slope, and a condition from its opposite."""
        steps = (node for node in walk([term]) if node.args and node.op not in (*_PRODUCTS, "log"))
        return frozenset((node.op, bool(self._columns[node.args[0]])) for node in steps)


def _is(node: Expr, name: str) -> bool:
    return node.op == "param" and node.value.name == name


def _constants(term: Expr) -> frozenset:
    """Exponents are left out, since any power of WT / 70 is 1 at 70."""
    nodes = walk([term])
    operands = (arg for node in nodes for arg in (node.args[:1] if node.op == "pow" else node.args))
    return frozenset(x.value for x in (term, *operands) if x.op in ("const", "matches"))
