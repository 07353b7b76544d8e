"""$PRIOR NWPRI: a normal prior for thetas, and an inverse Wishart prior for each block of variances."""

from typing import Any, NamedTuple

import numpy as np

from ..priors import InverseWishart
from .initials import Block, Theta, read_blocks, read_thetas
from .parameters import Parameters, Variable
from .records import Problem
from .syntax import Line

_COUNTS = ("NTHETA", "NETA", "NEPS", "NTHP", "NETP", "NEPP", "NPEXP")


class Hyperparameters(NamedTuple):
    line: Line
    means: list[Theta]
    variances: list[Block]
    modes: tuple[list[Block], list[Block]]  # of OMEGA and of SIGMA
    dfs: tuple[list[Theta], list[Theta]]


def read_initials(problem: Problem) -> tuple[list[Theta], list[Block], list[Block], Hyperparameters | None]:
    """THETA, OMEGA and SIGMA, and the prior, which in the old style follows them in the same records."""
    thetas = read_thetas(problem.all("THETA"))
    omega, sigma = (read_blocks(problem.all(x)) for x in ("OMEGA", "SIGMA"))
    if not problem.all("PRIOR"):
        return thetas, omega, sigma, None
    line, counts = problem.all("PRIOR")[0].head, dict.fromkeys(_COUNTS, 0)
    for option in problem.options("PRIOR", " ".join(f"{name}=" for name in _COUNTS)):
        if option.name in counts:
            counts[option.name] = option.whole(1 if option.name == "NPEXP" else 1000)
        elif option.name in ("TNPRI", ""):
            raise option.line.unsupported(option.name or "A condition on $PRIOR")
    means, *dfs = (read_thetas(problem.all(name)) for name in ("THETAP", "OMEGAPD", "SIGMAPD"))
    variances, *modes = (read_blocks(problem.all(name)) for name in ("THETAPV", "OMEGAP", "SIGMAP"))
    if not (means or any(modes)):
        omega, variances, modes[0] = _cut(omega, line, counts["NETA"], counts["NTHP"], counts["NETP"])
        if counts["NEPP"]:
            sigma, modes[1] = _cut(sigma, line, counts["NEPS"], counts["NEPP"])
        ends = np.cumsum([counts["NTHETA"], counts["NTHP"], sum(not block.same for block in modes[0])])
        thetas, means, *dfs = (
            thetas[start:end] for start, end in zip([0, *ends], [*ends, None], strict=True)
        )
    return (
        thetas,
        omega,
        sigma,
        Hyperparameters(line, means, variances, (modes[0], modes[1]), (dfs[0], dfs[1])),
    )


def _cut(blocks: list[Block], line: Line, *sizes: int) -> list[list[Block]]:
    edges, ends = [0, *np.cumsum([len(block.lines) for block in blocks])], [0, *np.cumsum(sizes)]
    if not set(ends) <= set(edges) or ends[-1] != edges[-1]:
        raise line.error("The numbers in $PRIOR do not fit the blocks of $OMEGA and $SIGMA.")
    return [blocks[edges.index(start) : edges.index(end)] for start, end in zip(ends, ends[1:], strict=False)]


def _joined(blocks: list[Block]) -> np.ndarray:
    from scipy.linalg import block_diag

    return block_diag(np.zeros((0, 0)), *(block.matrix for block in blocks))


def prior(given: Hyperparameters, parameters: Parameters, free: list[str], bayesian: bool) -> dict[Any, Any]:
    """For `prior=`, over the `free` parameters."""
    from scipy import stats

    covariance, means = _joined(given.variances), np.array([mean.init for mean in given.means])
    if not len(covariance) == len(means) <= len(parameters.thetas):
        raise given.line.error("The prior needs a mean and a variance for each of the first thetas.")
    names = [theta.value.name for theta in parameters.thetas]
    places = [k for k in range(len(means)) if names[k] in free]
    if not all(covariance[k, k] for k in places):
        raise given.line.error("The prior variance of a theta that is estimated cannot be 0.")
    joint = [k for k in places if np.count_nonzero(covariance[k, places]) > 1]
    found: dict[Any, Any] = {
        names[k]: stats.norm(means[k], covariance[k, k] ** 0.5) for k in places if k not in joint
    }
    if joint:  # as a Cholesky factor, because SciPy takes variances of very different sizes for singular
        root = stats.Covariance.from_cholesky(np.linalg.cholesky(covariance[np.ix_(joint, joint)]))
        found[tuple(names[k] for k in joint)] = stats.multivariate_normal(means[joint], root)

    layout = parameters.layout()
    for matrix, variables, modes, dfs in zip(
        ("OMEGA", "SIGMA"), (parameters.etas, parameters.epsilons), given.modes, given.dfs, strict=True
    ):
        mode, freedom = _joined(modes), _degrees(modes, dfs, given.line)
        for rows in _blocks(variables[: len(mode)]):
            sds = [variables[k].sd.value.name for k in rows]
            if not set(sds) & set(free) or freedom[rows[0]] <= 0:  # which NONMEM takes for a flat prior
                continue
            if not set(sds) <= set(free) or len(rows) < len(variables[rows[0]].block.lines):
                raise given.line.unsupported(f"A prior on a block of {matrix} that is used in part")
            pairs = {
                (j, k): layout[f"{matrix}({rows[k] + 1},{rows[j] + 1})"][2]
                for k in range(len(rows))
                for j in range(k)
            }
            pairs = {pair: name for pair, name in pairs.items() if name in free}
            own = tuple(map(tuple, mode[np.ix_(rows, rows)].tolist()))
            found[(*sds, *pairs.values())] = InverseWishart(freedom[rows[0]], own, tuple(pairs), bayesian)
    return found


def _blocks(variables: list[Variable]) -> list[list[int]]:
    starts = dict.fromkeys(variable.start for variable in variables if not variable.block.same)
    return [[k for k, variable in enumerate(variables) if variable.start == start] for start in starts]


def _degrees(modes: list[Block], dfs: list[Theta], line: Line) -> list[float]:
    """The degrees of freedom of each row of the mode."""
    sets = np.cumsum([not block.same for block in modes], dtype=int) - 1
    if len(dfs) < (sets[-1] + 1 if modes else 0):
        raise line.error("The prior needs degrees of freedom for each of its blocks.")
    return [dfs[number].init for number, block in zip(sets, modes, strict=True) for _ in block.lines]
