"""Which part of the graph is a subject's value of a parameter.

Python's variable names do not reach the graph, so this reads outward from each effect: through its typical
value and covariate terms, up to where the parameter is put to use, as in cl / v or ed50 + DOSE.
"""

from collections.abc import Callable, Iterator

from .expression import Expr, depending_on, walk
from .specification import Specification

_CHANGING = ("state", "concentration", "time", "time_after_dose", "last_dose", "dv", "carried")
_COLUMNS = {"column", "matches"}
_RESHAPED = (["box_cox"], ["student_t"])
_SUMS, _PRODUCTS = ("add", "sub"), ("mul", "div")


def individual_parameters(
    spec: Specification, constant: Callable[[Expr], bool] = lambda column: True
) -> dict[str, Expr]:
    """By the name of each effect per subject. One whose typical value cannot be told is left out.

    `constant` says which columns never change within a subject. Outside the dynamics, others are regressors.
    """
    nodes, dynamic = walk([*spec.dynamics(), *spec.arguments()]), set(walk([*spec.dynamics(), *spec.blocks]))
    users: dict[Expr, list[Expr]] = {}
    for node in nodes:
        for arg in dict.fromkeys(node.args):
            users.setdefault(arg, []).append(node)
    effects = [node for node in nodes if node.op == "effect" and node.value.column is None]
    between = set(effects)
    foreign = depending_on(nodes, lambda node: node.op in _CHANGING or node in between)
    regressors = depending_on(nodes, lambda node: node.op in _COLUMNS and not constant(node))
    roles = {
        (prefix + name, arg)
        for block in spec.blocks
        for name, arg in zip(block.value.arguments, block.args, strict=True)
        for prefix in ("", block.value.prefix)
    }
    found = {}
    for effect in effects:
        # A reshaped effect stands where a normal one would.
        start = users[effect][0] if [user.op for user in users.get(effect, ())] in _RESHAPED else effect
        name, ends = effect.value.name, foreign
        if effect not in dynamic:
            ends = ends | {node for node in regressors - foreign if not is_relation(node, name)}
        chain = list(_outward(start, users, ends))
        # What nl.compartments takes as cl= is the subject's cl, whatever its form.
        stated = (node for node, _ in chain if (name, node) in roles)
        value = _named(spec, effect, users)
        if value is None:
            value = next(stated, None)
        if value is None:
            value = _parameter(effect, chain, effect in dynamic, set(spec.arguments()))
        if value is not None:
            found[name] = value
    return found


def is_relation(term: Expr, name: str) -> bool:
    """Whether `term` has covariates of that parameter, by the names of its coefficients, such as cl_WT."""
    parts = walk([term])
    columns = (part.value if part.op == "column" else part.value[0] for part in parts if part.op in _COLUMNS)
    stems = tuple(f"{name}_{column}" for column in columns)
    coefficients = [part.value.name for part in parts if part.op == "param"]
    return (
        bool(coefficients)
        and all(coefficient.startswith(stems) for coefficient in coefficients)
        and not any(part.op == "effect" or part.op in _CHANGING for part in parts)
    )


def _named(spec: Specification, effect: Expr, used: dict[Expr, list[Expr]]) -> Expr | None:
    """The output that has the effect's name, if the model uses it as a parameter with that effect."""
    output = spec.outputs.get(effect.value.name)
    if output is None or output not in used:
        return None
    parts = set(walk([output]))
    ops = {part.op for part in parts}
    return output if effect in parts and "param" in ops and ops.isdisjoint(_CHANGING) else None


def _outward(
    node: Expr, users: dict[Expr, list[Expr]], foreign: set[Expr]
) -> Iterator[tuple[Expr, Expr | None]]:
    """Each operation that is the only use of the one before, with its other operand."""
    while len(users.get(node, ())) == 1:
        (parent,) = users[node]
        other = next((arg for arg in parent.args if arg is not node), None)
        plain = parent.op in ("add", "mul", "exp", "expit") or (
            parent.op in ("sub", "div") and parent.args[0] is node
        )
        if not plain or other in foreign:
            return
        yield parent, other
        node = parent


def _parameter(
    effect: Expr, chain: list[tuple[Expr, Expr | None]], dynamic: bool, predictions: set[Expr]
) -> Expr | None:
    """The last node of `chain` that is still the parameter.

    In the dynamics, a column is a covariate. Elsewhere it may be a regressor, as in slope * DOSE, unless its
    coefficient is named after the parameter.
    """
    found = None
    typical = False  # whether the typical value has been met
    multiplied = False  # whether further terms would be factors
    after_column = False  # whether the last operand was a plain column
    regressed = False  # whether a column was added, which is a covariate term only if an exp follows
    for node, other in chain:
        if other is None:  # exp or expit
            # In exp(b0 + eta_b0), the subject's b0 stays on the scale of the estimate.
            if multiplied or (not dynamic and effect.value.name in _parameters_in(node.args[0], _SUMS)):
                break
            if regressed and node in predictions:
                break
            found, multiplied, regressed = node if found is not None or typical else None, True, False
            continue
        product = node.op in _PRODUCTS
        reads = {part.op for part in walk([other])}
        may_regress = not dynamic and bool(reads & _COLUMNS) and not is_relation(other, effect.value.name)
        scales_effect = any(effect in {arg, *arg.args * ([arg.op] in _RESHAPED)} for arg in node.args)
        if product and scales_effect:
            if may_regress:  # a random slope
                break
            continue
        by_row = bool(reads & {"column", "matches", "effect", "subpopulation"})
        # A quantity of its own: the typical value if it is the first, and else another parameter.
        level = bool(_parameters_in(other, _PRODUCTS if product else _SUMS)) or (
            "param" in reads and not by_row
        )
        if (multiplied and not product) or (node.op == "div" and "param" in reads):
            break
        if typical:
            is_reference = after_column and other.op == "const"  # as in v * WT / 70
            if level or product != multiplied or not (by_row or is_reference):
                break
        if may_regress:
            factors = walk([other], stop=lambda part: part.op != "mul")
            if product and (node in predictions or any(part.op == "column" for part in factors)):
                break
            regressed |= not product
        found = found if regressed else node
        typical, multiplied, after_column = typical or level, multiplied or product, other.op == "column"
    return found


def _parameters_in(root: Expr, ops: tuple[str, ...]) -> set[str]:
    """The parameters that stand alone as terms of a sum, or as factors of a product."""
    parts = walk([root], stop=lambda node: node.op not in ops)
    return {part.value.name for part in parts if part.op == "param"}
