"""The functions that a model can use: their values and derivatives.

A back end implements the primitives alone. Every other function is defined here in terms of them, and
is differentiated through that definition. So a branch for a special point must keep the slope there too.
"""

from collections.abc import Callable, Iterable, Sequence
from functools import cache, lru_cache, reduce
from math import factorial, inf, log, pi
from typing import Any

import numpy as np

from ..errors import ModelError
from .expression import ONE, ZERO, Expr, call, expression, rewrite, walk
from .graph import MAX_DEPTH, TOO_DEEP

MAX_OPERATIONS = 20_000  # primitives in a model, which bounds the time to compile it
_LONG = {"exp": 20, "log": 20}  # these compile to that many
UNDEFINED = ZERO / ZERO


def _truth(function: Callable) -> Callable:
    return lambda *args: function(*args) * 1.0


PRIMITIVES: dict[str, Callable] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.divide,
    "neg": np.negative,
    "abs": np.abs,
    "exp": np.exp,
    "log": np.log,
    "sqrt": np.sqrt,
    "floor": np.floor,
    "maximum": np.maximum,
    "minimum": np.minimum,
    "where": np.where,
    "lt": _truth(np.less),
    "le": _truth(np.less_equal),
    "eq": _truth(np.equal),
    "ne": _truth(np.not_equal),
    "and": _truth(np.logical_and),
    "or": _truth(np.logical_or),
    "not": _truth(np.logical_not),
}


def where(condition: object, a: object, b: object) -> Expr:
    return call("where", condition, a, b)


def _function(name: str) -> Callable[..., Expr]:
    return lambda *args: call(name, *args)


exp, ln, sqrt, floor = _function("exp"), _function("log"), _function("sqrt"), _function("floor")
log1p = _function("log1p")
expm1 = _function("expm1")
lgamma = _function("gammaln")
log_ndtr = _function("log_ndtr")
maximum = _function("maximum")
minimum = _function("minimum")
expit = _function("expit")
logit = _function("logit")
log_expit, xlogy = _function("log_expit"), _function("xlogy")


def polynomial(x: Any, coefficients: Sequence[float]) -> Any:
    """Horner's rule, with the constant term first."""
    return reduce(lambda total, c: total * x + c, coefficients[-2::-1], coefficients[-1])


def _power(x: Expr, y: Expr) -> Expr:
    if y.op == "const" and abs(y.value) <= 32 and 2 * y.value == int(2 * y.value):
        if y.value < 0:
            return 1 / _power(x, expression(-y.value))
        if y.value < 2:
            return {0: ONE, 0.5: sqrt(x), 1: x, 1.5: x * sqrt(x)}[y.value]
        half = _power(x, expression(y.value // 2))
        return half * half * _power(x, expression(y.value % 2))
    whole = floor(y) == y
    exponent = y * ln(where(whole, abs(x), x))
    size = where(((y == 0) | (x == 1)) & ~finite(exponent), 1, exp(exponent))
    return where((x == 0) & (y == 1), x, where((x < 0) & (y % 2 == 1), -size, size))


def _log1p(x: Expr) -> Expr:
    rounded = 1 + x
    return where(rounded == 1, x, ln(rounded) * where(abs(x) < 1, x / (rounded - 1), 1))


_EXPM1_SERIES = [1 / factorial(k + 1) for k in range(10)]  # over x


def _expm1(x: Expr) -> Expr:
    return where(abs(x) < 0.1, x * polynomial(x, _EXPM1_SERIES), exp(x) - 1)


def _box_cox(log_x: Expr, power: Expr) -> Expr:
    """(x**power - 1) / power, and its limit at a power of 0."""
    z = where((power == 0) & ~finite(log_x), 0, power * log_x)
    return where(abs(z) < 0.1, log_x * polynomial(z, _EXPM1_SERIES), (exp(z) - 1) / power)


def _sine(x: Expr, half_turns: float) -> Expr:
    """sin(x + pi * half_turns)."""
    turns = floor(x / pi + (half_turns + 0.5))
    rest = x - (turns - half_turns) * pi
    series = polynomial(rest * rest, [(-1) ** k / factorial(2 * k + 1) for k in range(11)])
    return where(abs(x) < 1e15, (1 - 2 * (turns % 2)) * rest * series, UNDEFINED)  # no digit is left beyond


def _arctan(x: Expr) -> Expr:
    x = minimum(maximum(x, -1e100), 1e100)
    for _ in range(3):  # halve the angle until the series is short
        x = x / (1 + sqrt(1 + x * x))
    return 8 * x * polynomial(x * x, [(-1) ** k / (2 * k + 1) for k in range(11)])


def _stirling_rest(x: Expr) -> Expr:
    return polynomial(1 / (x * x), [1 / 12, -1 / 360, 1 / 1260, -1 / 1680, 1 / 1188, -691 / 360360]) / x


def _rising(x: Expr) -> Expr:
    """x (x + 1) ... (x + 7), which moves an argument to where Stirling's series is good."""
    return reduce(lambda product, k: product * (x + k), range(1, 8), x)


def _lgamma(x: Expr) -> Expr:
    far, moved = where(x < 8, x + 8, x), where(x < 8, _rising(x), 1)
    value = (far - 0.5) * (ln(far) - 1) + 0.5 * (log(2 * pi) - 1) + _stirling_rest(far) - ln(moved)
    return where(x < 0, where(floor(x) == x, inf, UNDEFINED), value)


def _log_gamma_ratio(x: Expr, k: Expr) -> Expr:
    """log of Γ(x + k) / Γ(x), without the cancellation of two huge values at large x."""
    far = x + 8
    main = (far - 0.5) * log1p(k / far) + k * (ln(far + k) - 1)
    return main + _stirling_rest(far + k) - _stirling_rest(far) - ln(_rising(x + k) / _rising(x))


@cache
def _erfcx_series() -> list[float]:
    """log(erfcx(x) / t) with t = 2 / (2 + x), as a polynomial in 2t - 1."""
    from scipy.special import erfcx

    series = np.polynomial.Chebyshev.interpolate(lambda u: np.log(erfcx(4 / (u + 1) - 2) * 2 / (u + 1)), 24)
    return np.polynomial.chebyshev.cheb2poly(series.coef).tolist()


def _log_ndtr(x: Expr) -> Expr:
    t = 2 / (2 + abs(x) * 0.5**0.5)
    tail = ln(0.5 * t) + polynomial(2 * t - 1, _erfcx_series()) - 0.5 * x * x
    return where(x < 0, tail, log1p(-exp(tail)))


def _ndtri(p: Expr) -> Expr:
    """Abramowitz and Stegun's 26.2.23, and two steps of Newton's method on the log of the lower tail."""
    tail = ln(minimum(p, 1 - p))
    t = sqrt(-2 * tail)
    x = polynomial(t, [2.515517, 0.802853, 0.010328]) / polynomial(t, [1, 1.432788, 0.189269, 0.001308]) - t
    for _ in range(2):
        x = x - (log_ndtr(x) - tail) * exp(log_ndtr(x) + 0.5 * x * x + 0.5 * log(2 * pi))
    return where(p > 0.5, -1, 1) * where(tail == -inf, -inf, x)


def _erf(x: Expr) -> Expr:
    series = [2 / pi**0.5 * (-1) ** k / (factorial(k) * (2 * k + 1)) for k in range(7)]
    return where(abs(x) < 0.1, x * polynomial(x * x, series), 1 - call("erfc", x))


def _hypot(x: Expr, y: Expr) -> Expr:
    large, small = maximum(abs(x), abs(y)), minimum(abs(y), abs(x))  # in a tie, one of each
    return large * sqrt(1 + where((small == 0) | (large == inf), 0, small / large) ** 2)


def _arcsinh(x: Expr) -> Expr:
    size = abs(x)
    near = log1p(size + size * size / (1 + sqrt(1 + size * size)))
    return where(x < 0, -1, 1) * where(size < 1e9, near, ln(size) + log(2))


def _logaddexp(x: Expr, y: Expr) -> Expr:
    return maximum(x, y) + where(finite(maximum(x, y)), log1p(exp(-abs(x - y))), 0)


def _log_stdtr(df: Expr, t: Expr, steps: int = 20) -> Expr:
    """The log of Student's distribution function, by the incomplete beta's continued fraction."""
    ratio = minimum(t * t / df, 1e300)
    far = ratio * (df + 6) > 7  # the side on which 20 double steps converge, for any df
    a, b = where(far, 0.5 * df, 0.5), where(far, 0.5, 0.5 * df)
    x = where(far, 1, ratio) / (1 + ratio)
    fraction = ONE
    for m in range(steps, 0, -1):
        fraction = 1 + m * (b - m) * x / ((a + (2 * m - 1)) * (a + 2 * m) * fraction)
        fraction = 1 - (a + (m - 1)) * (a + b + (m - 1)) * x / (
            (a + (2 * m - 2)) * (a + (2 * m - 1)) * fraction
        )
    front = call("log_gamma_ratio", 0.5 * df, 0.5) - 0.5 * log(pi) - 0.5 * (df + 1) * log1p(ratio)
    part = front - ln(a * fraction)
    tail = where(far, part + 0.5 * ln(ratio), log1p(-abs(t) / sqrt(df) * exp(part))) - log(2)
    return where(t < 0, tail, log1p(-exp(tail)))


def _student_t(x: Expr, sd: Expr, df: Expr) -> Expr:
    """sd times the quantile of Student's t at which x / sd stands in the standard normal distribution.

    Newton's method finds w = sqrt(df log(1 + t² / df)), which is nearly normal, in the lower tail.
    """
    z = -abs(x) / maximum(sd, 1e-300)
    w, height = z * (8 * df + 3) / (8 * df + 1), call("log_gamma_ratio", 0.5 * df, 0.5) - 0.5 * ln(pi * df)

    def stretch(w: Expr) -> Expr:  # t / w
        return sqrt(_box_cox(ONE, w * w / df))

    for steps in (3, 4, 8, 20):  # only the last needs every digit
        tail = _log_stdtr(df, w * stretch(w), steps)
        w = w - (tail - log_ndtr(z)) * stretch(w) * exp(tail - height + 0.5 * (df - 1) / df * w * w)
    return where(x < 0, sd, -sd) * w * stretch(w)


def _tanh(x: Expr) -> Expr:
    small = expm1(-2 * abs(x))
    return where(x < 0, 1, -1) * small / (2 + small)


COMPOSITES: dict[str, Callable[..., Expr]] = {
    "pow": _power,
    "mod": lambda x, y: x - y * floor(x / y),
    "floor_divide": lambda x, y: floor(x / y),
    "ceil": lambda x: -floor(-x),
    "sign": lambda x: where(x > 0, 1, where(x < 0, -1, 0 * x)),
    "square": lambda x: x * x,
    "reciprocal": lambda x: 1 / x,
    "cbrt": lambda x: where(x < 0, -1, 1) * abs(x) ** (1 / 3),
    "hypot": _hypot,
    "exp2": lambda x: exp(log(2) * x),
    "log2": lambda x: ln(x) / log(2),
    "log10": lambda x: ln(x) / log(10),
    "log1p": _log1p,
    "expm1": _expm1,
    "logaddexp": _logaddexp,
    "sin": lambda x: _sine(x, 0),
    "cos": lambda x: _sine(x, 0.5),
    "tan": lambda x: _sine(x, 0) / _sine(x, 0.5),
    "arctan": _arctan,
    "sinh": lambda x: 0.5 * (expm1(x) - expm1(-x)),
    "cosh": lambda x: 0.5 * (exp(x) + exp(-x)),
    "tanh": _tanh,
    "arcsinh": _arcsinh,
    "arctanh": lambda x: 0.5 * (log1p(x) - log1p(-x)),
    "clip": lambda x, low, high: minimum(maximum(x, low), high),
    "heaviside": lambda x, middle: where(x == 0, middle, maximum(call("sign", x), 0)),
    "expit": lambda x: 1 / (1 + exp(-x)),
    "logit": lambda p: ln(p / (1 - p)),
    "log_expit": lambda x: where(x < 0, x, 0) - log1p(exp(-abs(x))),
    "xlogy": lambda x, y: where((x == 0) & ((y == 0) | (y == inf)), 0, x * ln(y)),
    "gammaln": _lgamma,
    "gamma": lambda x: where(x < 0, UNDEFINED, exp(lgamma(x))),
    "log_gamma_ratio": _log_gamma_ratio,
    "log_ndtr": _log_ndtr,
    "ndtr": lambda x: exp(log_ndtr(x)),
    "ndtri": _ndtri,
    "erf": _erf,
    "erfc": lambda x: 2 * exp(log_ndtr(-(2**0.5) * x)),
    "log_stdtr": _log_stdtr,
    "box_cox": _box_cox,
    "student_t": _student_t,
    "one_of": lambda *conditions: where(sum(conditions) > 0, 0, UNDEFINED),
}


def check_size(nodes: Sequence[Expr]) -> None:
    """Refuse a graph, listed as `walk` lists it, that would be too large in primitives."""
    operations, depth = 0, {ZERO: 0}
    for node in nodes:
        body = [_definition(node.op, *_holes(node))] if node.op in COMPOSITES else []
        operations += sum(_LONG.get(part.op, 1) for part in (walk(body) if body else [node]) if part.args)
        depth[node] = (body[0].depth - 1 if body else 1) + max((depth[arg] for arg in node.args), default=0)
        if operations > MAX_OPERATIONS:
            raise ModelError(f"The model has more than {MAX_OPERATIONS:,} elementary operations, the limit.")
        if depth[node] > MAX_DEPTH:
            raise ModelError(TOO_DEEP)


@np.errstate(all="ignore")
def expand(roots: Iterable[Expr]) -> dict[Expr, Expr]:
    """Each node in terms of primitives, with operations on plain numbers carried out."""

    def rule(node: Expr) -> Expr | None:
        if node.op in COMPOSITES:
            body = _definition(node.op, *_holes(node))
            return rewrite([body], lambda n: node.args[n.value] if n.op == "hole" else None)[body]
        if node.op == "where" and node.args[0].op == "const":
            return node.args[1 if node.args[0].value else 2]
        if node.op == "and" and any(arg is ZERO for arg in node.args):
            return ZERO
        if node.op in PRIMITIVES and all(arg.op == "const" for arg in node.args):
            value = PRIMITIVES[node.op](*(arg.value for arg in node.args))
            return None if np.isnan(value) else expression(value)
        return None

    return rewrite(roots, rule)


def _holes(node: Expr) -> list[Expr]:
    """Stand-ins for a node's arguments. Numbers stay, since x**2 is defined more simply than x**y."""
    return [arg if arg.op == "const" else Expr("hole", value=i) for i, arg in enumerate(node.args)]


@lru_cache(maxsize=1024)
def _definition(op: str, *args: Expr) -> Expr:
    body = expression(COMPOSITES[op](*args))
    return expand([body])[body]


def evaluate(order: Sequence[Expr], leaf: Callable[[Expr], Any]) -> dict[Expr, Any]:
    """NumPy values of expanded nodes, listed as `walk` lists them."""
    values: dict[Expr, Any] = {}
    with np.errstate(all="ignore"):
        for node in order:
            if node.op in PRIMITIVES:
                values[node] = PRIMITIVES[node.op](*[values[arg] for arg in node.args])
            else:
                values[node] = node.value if node.op == "const" else leaf(node)
    return values


def _sum(*terms: tuple[Expr | float, Expr]) -> Expr:
    """The sum of factor * slope, without the slopes that are ZERO."""
    return sum((factor * slope for factor, slope in terms if slope is not ZERO), ZERO)


def _either(condition: Expr, first: Expr, second: Expr) -> Expr:
    return ZERO if first is second is ZERO else where(condition, first, second)


# A primitive's slope, from its node y, its arguments and their slopes. A kink takes the slope of one side.
_SLOPES: dict[str, Callable[..., Expr]] = {
    "add": lambda y, a, b, da, db: da + db,
    "sub": lambda y, a, b, da, db: -db if da is ZERO else da - db,
    "mul": lambda y, a, b, da, db: _sum((b, da), (a, db)),
    "div": lambda y, a, b, da, db: _sum((1 / b, da), (-y * (1 / b), db)),
    "neg": lambda y, a, da: -da,
    "abs": lambda y, a, da: where(a < 0, -1, 1) * da,
    "exp": lambda y, a, da: where(y == 0, 0, y * da),  # as in c**hill at c = 0, where da is infinite
    "log": lambda y, a, da: 1 / a * da,
    "sqrt": lambda y, a, da: where((y == 0) & (da == 0), 0, 0.5 / y * da),  # of an amount before its dose
    "maximum": lambda y, a, b, da, db: where(a >= b, da, db),
    "minimum": lambda y, a, b, da, db: where(b >= a, da, db),
    "where": lambda y, condition, a, b, _, da, db: _either(condition, da, db),
    "over_doses": lambda y, flow, age, until, dflow, *_: Expr(y.op, (dflow, age, until), y.value),
    # Steps are flat wherever they have a slope. Their jumps are the caller's to find.
    **dict.fromkeys(("floor", "lt", "le", "eq", "ne", "and", "or", "not"), lambda *_: ZERO),
}


def derivatives(roots: Sequence[Expr], variable: Expr) -> list[Expr]:
    """Derivatives of expanded expressions in any one node. One that is zero by its structure is ZERO itself.

    Other leaves are constants. An operation on `variable` that is no primitive raises NotImplementedError.
    """
    slopes = {variable: ONE}
    for node in walk(roots, stop=lambda node: node is variable):
        if node is variable:
            continue
        inner = [slopes[arg] for arg in node.args]
        if all(slope is ZERO for slope in inner):
            slopes[node] = ZERO
        elif node.op in _SLOPES:
            slopes[node] = _SLOPES[node.op](node, *node.args, *inner)
        else:
            raise NotImplementedError(f"The operation {node.op!r} is no primitive, so it has no derivative.")
    return [slopes[root] for root in roots]


def finite(x: Expr) -> Expr:
    return abs(x) < inf
