"""Exact lasso codes, by an active-set method on the Gram matrix.

The atom that most breaks the optimality conditions joins the active set with its sign. The code
then moves towards the least-squares solution for those signs, and drops any atom that it takes to
zero on the way. Every round lowers the objective, so no set comes twice.
"""

import numpy as np
import torch
from torch import Tensor

from layerwise.hardware import in_parallel
from layerwise.ops.kernels import kernel

_RIDGE = 1e-11  # Lets an atom in the span of the active ones push one of them out.
_TOLERANCE = 1e-8  # Of the largest correlation.


def lasso(rows: Tensor, atoms: Tensor, alpha: float, positive: bool) -> Tensor:
    """Each row's `z` that minimises `|x - z atoms|**2 / 2 + alpha |z|_1`, for unit atoms."""
    atoms = atoms.detach().double()
    # No unit atom can correlate with a row by more than the row's length.
    coded = (rows.norm(dim=1) > 0.999 * alpha).nonzero()[:, 0]
    parts = (atoms, rows.index_select(0, coded).double())
    gram, correlations = ((part @ atoms.T).numpy(force=True) for part in parts)
    codes, places = np.zeros((len(rows), len(atoms)), np.float32), coded.numpy(force=True)

    def solve(part: slice) -> None:
        _solve(gram, correlations[part], float(alpha), bool(positive), codes, places[part])

    in_parallel(solve, len(places), least=256)
    return torch.from_numpy(codes).to(rows.device)


@kernel
def _solve(
    gram: np.ndarray,
    correlations: np.ndarray,
    alpha: float,
    positive: bool,
    codes: np.ndarray,
    places: np.ndarray,
) -> None:
    size = len(gram)
    factor = np.empty((size, size))  # Lower Cholesky factor of the active atoms' Gram matrix.
    active, signs = np.empty(size, np.int64), np.empty(size)
    code, halfway, goal, residual = np.empty(size), np.empty(size), np.empty(size), np.empty(size)
    for row in range(len(correlations)):
        target, count, slack = correlations[row], 0, 0.0
        for _ in range(20 * size):
            _correlate(gram, target, active, code, count, residual)
            atom, strength = _strongest(residual, positive)
            slack = max(slack, _TOLERANCE * strength)
            if strength <= alpha + slack:
                break
            active[count], code[count] = atom, 0.0
            signs[count] = 1.0 if residual[atom] > 0 else -1.0
            _append(factor, gram[atom], active, count)
            pull = target[atom] - alpha * signs[count]
            halfway[count] = (pull - _dot(factor[count], halfway, count)) / factor[count, count]
            count = _descend(factor, halfway, active, signs, code, goal, count + 1)
        for i in range(count):
            codes[places[row], active[i]] = code[i]


@kernel
def _correlate(
    gram: np.ndarray,
    target: np.ndarray,
    active: np.ndarray,
    code: np.ndarray,
    count: int,
    out: np.ndarray,
) -> None:
    """Each inactive atom's correlation with what the code leaves unexplained."""
    for j in range(len(out)):
        out[j] = target[j]
    for i in range(0, count - 3, 4):  # Four at a time: the pass over `out` is most of the cost.
        a, b, c, d = gram[active[i]], gram[active[i + 1]], gram[active[i + 2]], gram[active[i + 3]]
        w, x, y, z = code[i], code[i + 1], code[i + 2], code[i + 3]
        for j in range(len(out)):
            out[j] -= w * a[j] + x * b[j] + y * c[j] + z * d[j]
    for i in range(count - count % 4, count):
        a, w = gram[active[i]], code[i]
        for j in range(len(out)):
            out[j] -= w * a[j]
    for i in range(count):
        out[active[i]] = 0.0


@kernel
def _strongest(values: np.ndarray, positive: bool) -> tuple[int, float]:
    """The position and size of the largest value, whatever its sign unless `positive`.

    Floats of one sign order as their bits do. With the position in the lowest bits, the search is
    one integer maximum, which the compiler vectorises.
    """
    bits, best = values.view(np.int64), 0
    keep = ~0xFFFFF if positive else ~0xFFFFF & (2**63 - 1)
    for j in range(len(bits)):
        best = max(best, bits[j] & keep | j)
    value = values[best & 0xFFFFF]
    return best & 0xFFFFF, value if positive else abs(value)


@kernel
def _append(factor: np.ndarray, overlaps: np.ndarray, active: np.ndarray, count: int) -> None:
    new = factor[count]
    for i in range(count):
        new[i] = (overlaps[active[i]] - _dot(factor[i], new, i)) / factor[i, i]
    new[count] = np.sqrt(max(overlaps[active[count]] - _dot(new, new, count), _RIDGE))


@kernel
def _descend(
    factor: np.ndarray,
    halfway: np.ndarray,
    active: np.ndarray,
    signs: np.ndarray,
    code: np.ndarray,
    goal: np.ndarray,
    count: int,
) -> int:
    """Move to the best code with these signs; returns how many atoms are left.

    `halfway` is that code after the first of its two triangular solves.
    """
    while True:
        for i in range(count):
            goal[i] = halfway[i]
        step, blocker = 1.0, -1
        for i in range(count - 1, -1, -1):
            line = factor[i]
            goal[i] = value = goal[i] / line[i]
            for j in range(i):
                goal[j] -= value * line[j]
            if value * signs[i] < 0 and code[i] / (code[i] - value) < step:
                step, blocker = code[i] / (code[i] - value), i
        for i in range(count):
            code[i] += step * (goal[i] - code[i])
        if blocker < 0:
            return count
        count -= 1
        for i in range(blocker, count):
            active[i], signs[i], code[i] = active[i + 1], signs[i + 1], code[i + 1]
        _remove(factor, halfway, blocker, count)


@kernel
def _remove(factor: np.ndarray, halfway: np.ndarray, position: int, count: int) -> None:
    """Take a row out of the factor, and rotate what is left back into a triangle."""
    for i in range(position, count):
        for j in range(i + 2):
            factor[i, j] = factor[i + 1, j]
    for i in range(position, count):
        length = np.sqrt(factor[i, i] ** 2 + factor[i, i + 1] ** 2)
        cos, sin = factor[i, i] / length, factor[i, i + 1] / length
        for j in range(i, count):
            a, b = factor[j, i], factor[j, i + 1]
            factor[j, i], factor[j, i + 1] = cos * a + sin * b, cos * b - sin * a
        a, b = halfway[i], halfway[i + 1]
        halfway[i], halfway[i + 1] = cos * a + sin * b, cos * b - sin * a


@kernel
def _dot(a: np.ndarray, b: np.ndarray, count: int) -> float:
    total = 0.0
    for i in range(count):
        total += a[i] * b[i]
    return total
