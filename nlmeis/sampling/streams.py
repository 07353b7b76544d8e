"""Random streams that depend on a key alone, so that no order of work can change them."""

from collections.abc import Iterable
from functools import lru_cache
from hashlib import blake2b
from typing import Any

import numba
import numpy as np

from ..cache import jit


def stream(*labels: object) -> int:
    """A 64-bit key made from a seed and any labels."""
    text = "\x1f".join(map(str, labels))
    return int.from_bytes(blake2b(text.encode(), digest_size=8).digest(), "little")


def streams(labels: Iterable[object]) -> np.ndarray:
    """The `stream` of each label."""
    digests = b"".join([blake2b(str(label).encode(), digest_size=8).digest() for label in labels])
    return np.frombuffer(digests, "<u8").astype(np.uint64)


def branch(keys: np.ndarray, label: int | np.ndarray) -> np.ndarray:
    """Keys that are independent of `keys`, and of each other for different labels."""
    return _branch(keys, np.full(keys.shape, label, np.uint64))


def group_bounds(draws: int, groups: int) -> np.ndarray:
    """Edges of up to `groups` contiguous groups whose sizes differ by at most one."""
    groups = min(groups, draws)
    return np.arange(groups + 1) * draws // groups


def uniforms(keys: np.ndarray, dim: int, draws: int, groups: int, qmc: bool) -> np.ndarray:
    """Points in the open unit cube, shaped (keys, dim, draws).

    With `qmc`, each group is its own scramble of the Sobol sequence. Every point is uniform either way.
    """
    bounds = group_bounds(draws, groups)
    size = -(-draws // (len(bounds) - 1))
    net = _reversed_sobol(dim, (size - 1).bit_length()) if qmc and dim else np.empty((0, 0), np.uint32)
    out = np.empty((len(keys), dim, draws))
    _fill(keys, bounds, net, out)
    return out


@lru_cache(maxsize=32)
def _reversed_sobol(dim: int, log_size: int) -> np.ndarray:
    from scipy.stats import qmc

    points = qmc.Sobol(dim, scramble=False, bits=32).random_base2(log_size)
    in_numpy = getattr(_reverse_bits, "py_func", _reverse_bits)  # it has none under NUMBA_DISABLE_JIT
    return in_numpy(np.ascontiguousarray(points.T * 2.0**32).astype(np.uint32))


@numba.njit(inline="always")
def _mix(key: np.uint64, label: Any) -> np.uint64:
    """The output function of SplitMix64, at position `label` of the sequence that starts at `key`."""
    x = key + (np.uint64(label) + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
    x = (x ^ (x >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    x = (x ^ (x >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return x ^ (x >> np.uint64(31))


@numba.njit(inline="always")
def _reverse_bits(x: Any) -> Any:
    u = np.uint32
    x = u((x >> u(1)) & u(0x55555555) | (x & u(0x55555555)) << u(1))
    x = u((x >> u(2)) & u(0x33333333) | (x & u(0x33333333)) << u(2))
    x = u((x >> u(4)) & u(0x0F0F0F0F) | (x & u(0x0F0F0F0F)) << u(4))
    x = u((x >> u(8)) & u(0x00FF00FF) | (x & u(0x00FF00FF)) << u(8))
    return u(x >> u(16) | x << u(16))


@jit()
def _branch(keys: np.ndarray, labels: np.ndarray) -> np.ndarray:
    for i in range(len(keys)):
        labels[i] = _mix(~keys[i], labels[i])
    return labels


@jit()
def _fill(keys: np.ndarray, bounds: np.ndarray, net: np.ndarray, out: np.ndarray) -> None:
    u = np.uint32
    for task in range(len(keys)):
        for axis in range(out.shape[1]):
            for group in range(len(bounds) - 1):
                key = _mix(_mix(keys[task], axis), group)
                target = out[task, axis, bounds[group] : bounds[group + 1]]
                if len(net) == 0:
                    for i in range(len(target)):
                        target[i] = (u(_mix(key, i) >> np.uint64(32)) + 0.5) * 2.0**-32
                    continue
                # On reversed bits, sums and products by even numbers let each digit depend only on
                # the coarser ones, which is Owen's nested scramble. The last shift makes it uniform.
                first, odd, last = u(key), u(key >> np.uint64(32)) | u(1), u(_mix(key, 0))
                source = net[axis]
                for i in range(len(target)):
                    x = source[i]
                    x = u(x ^ x * u(0x9E3779B6))
                    x = u(u(x + first) * odd)
                    x = u(x ^ x * u(0x85EBCA6A))
                    x = u(x ^ x * u(0xC2B2AE34))
                    target[i] = (_reverse_bits(u(x ^ last)) + 0.5) * 2.0**-32
