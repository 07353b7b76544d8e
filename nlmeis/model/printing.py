"""Models and expressions as readable equations."""

from collections import Counter
from collections.abc import Mapping
from itertools import count

from .expression import Expr, walk
from .individuals import individual_parameters
from .specification import Specification

# op -> (text, precedence)
_INFIX = {
    "or": (" | ", 1),
    "and": (" & ", 1),
    "lt": (" < ", 0),
    "le": (" <= ", 0),
    "eq": (" == ", 0),
    "ne": (" != ", 0),
    "add": (" + ", 3),
    "sub": (" - ", 3),
    "mul": (" * ", 4),
    "div": (" / ", 4),
    "mod": (" % ", 4),
    "floor_divide": (" // ", 4),
    "pow": ("**", 6),
}
_ATOM = 9
_LONGEST = 40  # nodes in one equation


def formula(root: Expr) -> str:
    names = _name_shared([root], {}, {})
    definitions = [f"{name} = {_text(node, names, top=True)}" for node, name in names.items()]
    return _text(root, names) + (f" with {'; '.join(definitions)}" if names else "")


def equations(spec: Specification) -> str:
    """The whole model, one equation to a line."""
    given = {node: f"{name}_i" for name, node in individual_parameters(spec).items()}
    given |= {block: f"{block.value.prefix}cp" for block in spec.blocks}
    names = _name_shared(spec.roots(), given, spec.outputs)
    lines = [f"{name} = {_text(node, names, top=True)}" for node, name in names.items()]
    lines += [f"d {state}/dt = {_text(rhs, names)}" for state, rhs in spec.odes.items()]
    lines += [f"{state}(0) = {_text(value, names)}" for state, value in spec.initial.items()]
    lines += [f"doses into {state}: {_arguments(rule, names)}" for state, rule in spec.dosing.items()]
    lines += [f"{name} = {_text(x, names)}" for name, x in spec.outputs.items() if names.get(x) != name]
    for key, distribution in spec.observed.items():
        rows = "" if key is None else f"[{spec.by} = {key}]"
        lines.append(f"DV{rows} ~ {type(distribution).__name__}({_arguments(distribution.arguments, names)})")
    for effect in spec.effects:
        per = f", one per {effect.per}" if effect.per else ""
        lines.append(f"eta_{effect.name} ~ Normal(0, {effect.sd.name}){per}")
    lines += [f"correlated: {', '.join(group)}" for group in spec.correlated]
    for label, fixed in (("initial values", False), ("fixed", True)):
        values = [f"{p.name} = {p.init:g}" for p in spec.parameters if p.fixed == fixed]
        if values:
            lines.append(f"{label}: {', '.join(values)}")
    return "\n".join(lines)


def _name_shared(
    roots: list[Expr], given: Mapping[Expr, str], outputs: Mapping[str, Expr]
) -> dict[Expr, str]:
    """Distinct names for the `given` nodes, the outputs, and nodes that are long or used twice."""
    order = walk(roots)
    taken = {*outputs, *(_render(node, [])[0] for node in order if not node.args)}
    given = {node: name for node, name in given.items() if name not in taken}
    given |= {node: name for name, node in outputs.items() if node.args}
    unused = (name for number in count(1) if (name := f"x{number}") not in taken)
    uses = Counter([*roots, *(arg for node in order for arg in node.args)])
    names: dict[Expr, str] = {}
    size: dict[Expr, int] = {}
    for node in order:
        size[node] = 1 + sum(size[arg] for arg in node.args)
        if node in given or (uses[node] > 1 and size[node] > 5) or size[node] > _LONGEST:
            names[node], size[node] = given.get(node) or next(unused), 1
    return names


def _arguments(arguments: Mapping[str, Expr], names: Mapping[Expr, str]) -> str:
    return ", ".join(f"{name}={_text(value, names)}" for name, value in arguments.items())


def _text(root: Expr, names: Mapping[Expr, str], top: bool = False) -> str:
    def named(node: Expr) -> bool:
        return node in names and not (top and node is root)

    done: dict[Expr, tuple[str, int]] = {}
    for node in walk([root], stop=named):
        done[node] = (names[node], _ATOM) if named(node) else _render(node, [done[a] for a in node.args])
    return done[root][0]


def _render(node: Expr, args: list[tuple[str, int]]) -> tuple[str, int]:
    def operand(position: int, least: int) -> str:
        text, precedence = args[position]
        return text if precedence >= least else f"({text})"

    if node.op in _INFIX:
        symbol, precedence = _INFIX[node.op]
        left = precedence + (node.op == "pow" or precedence < 2)
        return operand(0, left) + symbol + operand(1, precedence + 1), precedence
    texts = [text for text, _ in args]
    match node.op:
        case "const":
            return f"{node.value:.12g}", _ATOM if node.value >= 0 else 5
        case "neg" | "not":
            return ("-" if node.op == "neg" else "~") + operand(0, 6), 5
        case "matches":
            return f"{node.value[0]} == {node.value[1]!r}", 0
        case "param":
            return node.value.name, _ATOM
        case "effect":
            return f"eta_{node.value.name}", _ATOM
        case "column" | "state" | "amount":
            return node.value, _ATOM
        case "subpopulation":
            return f"subpopulation({', '.join([repr(node.value), *texts])})", _ATOM
        case "concentration":
            pairs = (f"{name}={text}" for name, text in zip(node.value.arguments, texts, strict=True))
            return f"compartments({', '.join(pairs)})", _ATOM
    return (f"{node.op}({', '.join(texts)})" if args else node.op.replace("dv", "DV")), _ATOM
