"""Linear algebra on stacks of matrices. A matrix that cannot be factorised gives NaN, not an error."""

from collections.abc import Callable
from contextlib import suppress

import numpy as np
from scipy.linalg.blas import dtrsm


def _each(function: Callable[[np.ndarray], np.ndarray], matrices: np.ndarray) -> np.ndarray:
    try:
        return function(matrices)
    except np.linalg.LinAlgError:
        result = np.full(matrices.shape, np.nan)
        for index in np.ndindex(matrices.shape[:-2]):
            with suppress(np.linalg.LinAlgError):
                result[index] = function(matrices[index])
        return result


def cholesky(matrices: np.ndarray) -> np.ndarray:
    return np.sqrt(matrices) if matrices.shape[-1] == 1 else _each(np.linalg.cholesky, matrices)


def inverse(matrices: np.ndarray) -> np.ndarray:
    return _each(np.linalg.inv, matrices)


def matmul(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """`left @ right`, as one large product where a side is shared by the whole stack."""
    if left.shape[-1] == 1:
        return left * right
    if right.size == right.shape[-2] * right.shape[-1] > 0:
        product = left.reshape(-1, left.shape[-1]) @ right.reshape(right.shape[-2:])
        return product.reshape(*left.shape[:-1], -1)
    if left.size == left.shape[-2] * left.shape[-1] > 0 and right.shape[-1] == 1:
        return matmul(right.mT, left.mT).mT
    return left @ right


def solve_triangular(factor: np.ndarray, right: np.ndarray, lower: bool) -> np.ndarray:
    """`factor^-1 right`, looping over the stack or over the rows, whichever is shorter."""
    size, columns = right.shape[-2:]
    stack = np.broadcast_shapes(factor.shape[:-2], right.shape[:-2])
    count = int(np.prod(stack))
    if factor.size == size * size:
        joined = dtrsm(1.0, factor.reshape(size, size), right.mT.reshape(-1, size).T, lower=lower)
        return joined.T.reshape(*stack, columns, size).mT
    result = np.empty((*stack, size, columns))
    if count < 2 * size or size * size * columns > 2000:
        factor = np.broadcast_to(factor, (*stack, size, size))
        right = np.broadcast_to(right, result.shape)
        for index in np.ndindex(stack):  # transposed, so that BLAS reads both arrays without a copy
            result[index] = dtrsm(1.0, factor[index].T, right[index].T, side=1, lower=not lower).T
        return result
    for row in range(size) if lower else reversed(range(size)):
        done = slice(0, row) if lower else slice(row + 1, size)
        known = np.einsum("...k,...kc->...c", factor[..., row, done], result[..., done, :])
        result[..., row, :] = (right[..., row, :] - known) / factor[..., row, row, None]
    return result
