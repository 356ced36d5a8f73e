"""Closed forms of the EMD between one-dimensional distributions, stored as histograms or as quantiles."""

from typing import Any

import numpy as np
from array_api_compat import array_namespace
from numpy.typing import ArrayLike

from helpers.errors import MAX_MATRIX_ENTRIES, InputError, check_limit

# Below this many bin differences, SciPy finishes before Numba has been imported.
MIN_COMPILED_SIZE = 25_000_000
# float32 holds integers up to 2²⁴ exactly, which bounds a sum of this many products of values in [-128, 127].
MAX_FLOAT32_TERMS = 1024


def emd_matrix(p: ArrayLike, q: ArrayLike) -> np.ndarray:
    """Compute the EMD with cost |i − j| between all pairs of histograms: the L1 distance between their CDFs.

    Parameters
    ----------
    p, q : array-like of shape (m, n_bins) and (n, n_bins)
        Histograms with unit bin spacing. Each row is normalized to unit mass, so it may hold counts.

    Returns
    -------
    ndarray of shape (m, n)

    Examples
    --------
    >>> emd_matrix([[1, 0, 0, 0]], [[0, 0, 0, 5], [1, 1, 0, 0]]).tolist()
    [[3.0, 0.5]]
    """
    first = validate_histograms(p, "p")
    second = validate_histograms(q, "q")
    if first.shape[1] != second.shape[1]:
        raise InputError(f"p and q must have the same number of bins; got {first.shape[1]} and {second.shape[1]}.")
    check_matrix_size(first, second)
    if first.size * len(second) < MIN_COMPILED_SIZE:
        from scipy.spatial.distance import cdist

        return cdist(compute_cdf(first), compute_cdf(second), "cityblock")
    from helpers.emd.compiled import compute_cdf_distances

    return compute_cdf_distances(first, second)


def compute_cdf(histograms: np.ndarray) -> np.ndarray:
    """Convert histograms of shape (..., n_bins) to float64 cumulative distributions of the same shape."""
    sums = np.cumsum(histograms, axis=-1, dtype=np.float64)
    return sums / sums[..., -1:]


def encode_quantiles(values: Any, atom_count: int) -> Any:
    """Reduce each distribution to sorted atoms of equal mass.

    Parameters
    ----------
    values : ndarray or tensor of shape (..., n_values)
    atom_count : int

    Returns
    -------
    uint8 ndarray or tensor of shape (..., atom_count)
        Each atom's mean value plus 128.

    Examples
    --------
    >>> encode_quantiles(np.array([5.0, -3, 1, -1]), 2).tolist()
    [126, 131]
    """
    value_count = values.shape[-1]
    # Each sorted value is divided between the atoms that it overlaps.
    atom_indicators = np.eye(atom_count, dtype=np.float32).repeat(value_count, axis=0)
    weights = atom_indicators.reshape(value_count, atom_count, atom_count).sum(1) / value_count
    xp = array_namespace(values)
    atoms = xp.sort(values, axis=-1, stable=False) @ xp.asarray(weights, device=values.device)
    return xp.astype((atoms + 128).round().clip(0, 255), xp.uint8)


def compute_quantile_emd(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Compute the mean EMD with cost (a − b)² between all pairs of rows of quantiles.

    The optimal flow matches atoms by rank, so this is the mean squared difference of two rows. Sums of integers are
    exact, so a distance does not depend on the other rows.

    Parameters
    ----------
    first, second : uint8 ndarray of shape (m, n_atoms) and (n, n_atoms)
        A row concatenates the `encode_quantiles` of many distributions.

    Returns
    -------
    ndarray of shape (m, n)

    Examples
    --------
    >>> compute_quantile_emd(np.array([[0, 2]]), np.array([[0, 0], [1, 3]])).tolist()
    [[2.0, 1.0]]
    """
    check_matrix_size(first, second)
    dtype = np.float32 if first.dtype == second.dtype == np.uint8 else np.float64
    products = np.zeros((len(first), len(second)))
    first_norms = np.zeros((len(first), 1))
    second_norms = np.zeros(len(second))
    for start in range(0, second.shape[1], MAX_FLOAT32_TERMS):
        first_block = np.subtract(first[:, start : start + MAX_FLOAT32_TERMS], 128, dtype=dtype)
        second_block = np.subtract(second[:, start : start + MAX_FLOAT32_TERMS], 128, dtype=dtype)
        products += first_block @ second_block.T
        first_norms[:, 0] += np.vecdot(first_block, first_block)
        second_norms += np.vecdot(second_block, second_block)
    products *= -2
    products += first_norms
    products += second_norms
    return np.divide(products, second.shape[1], out=products)


def validate_histograms(histograms: ArrayLike, name: str) -> np.ndarray:
    """Return the parameter `name` as an array of shape (n, n_bins), or raise `InputError`."""
    rows = np.atleast_2d(np.asarray(histograms))
    if rows.ndim != 2 or rows.dtype.kind not in "buif" or not rows.size:
        raise InputError(f"{name} must be numeric, of shape (n, n_bins); got dtype={rows.dtype}, shape={rows.shape}.")
    masses = rows.sum(1, dtype=np.float64)
    if not np.isfinite(masses).all() or rows.min() < 0:
        row, column = np.unravel_index(np.where(rows < 0, np.inf, rows).argmax(), rows.shape)
        raise InputError(f"{name} must be finite and non-negative; {name}[{row}, {column}]={rows[row, column]}.")
    if not masses.all():
        raise InputError(f"Each histogram must have positive mass; {name}[{masses.argmin()}] is empty.")
    return rows


def check_matrix_size(first: np.ndarray, second: np.ndarray) -> None:
    check_limit(len(first) * len(second), MAX_MATRIX_ENTRIES, "The distance matrix", "entries")
