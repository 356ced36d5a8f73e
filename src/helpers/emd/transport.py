"""The paper's general EMD: the minimum-cost flow under any cost matrix, by POT's network simplex."""

import functools
import os
import warnings
from collections.abc import Callable

import numpy as np
from joblib import Parallel, delayed
from numpy.typing import ArrayLike

from helpers.emd.histograms import check_matrix_size, validate_histograms
from helpers.errors import InputError

os.environ.setdefault("POT_BACKEND_DISABLE_PYTORCH", "1")  # POT would spend seconds importing PyTorch, unused.

MAX_ITERATIONS = 1_000_000
OPTIMAL_STATUS = 1
MAX_SERIAL_CLOUD_PAIRS = 300_000  # Smaller jobs finish before worker processes have started.
BLOCK_COUNT = 16


def transport(
    p: ArrayLike, q: ArrayLike, cost: ArrayLike | None = None, *, max_iterations: int = MAX_ITERATIONS
) -> tuple[float, np.ndarray]:
    """Solve the optimal transport problem between two histograms.

    Parameters
    ----------
    p, q : array-like of shape (m,) and (n,)
        Each is normalized to unit mass.
    cost : array-like of shape (m, n), default |i − j|
    max_iterations : int
        `ArithmeticError` is raised if the solver needs more.

    Returns
    -------
    distance : float
    flow : ndarray of shape (m, n)

    Examples
    --------
    >>> distance, flow = transport([0.2, 0.8], [0.8, 0.2])
    >>> round(distance, 9), flow.round(9).tolist()
    (0.6, [[0.2, 0.0], [0.6, 0.2]])
    """
    source = _normalize_histograms(p, "p")[0]
    target = _normalize_histograms(q, "q")[0]
    if cost is None:
        cost = np.abs(np.subtract.outer(np.arange(len(source)), np.arange(len(target))))
    costs = np.ascontiguousarray(cost, np.float64)
    if costs.shape != (len(source), len(target)):
        raise InputError(f"cost must have shape {(len(source), len(target))}; got {costs.shape}.")
    return _solve_transport(source, target, costs, max_iterations)


def compute_monotone_flow(p: np.ndarray, q: np.ndarray) -> np.ndarray:
    """Find the optimal flow under |i − j| that preserves order: the only one that is also optimal under (i − j)².

    Parameters
    ----------
    p, q : ndarray of shape (m,) and (n,)

    Returns
    -------
    ndarray of shape (m, n)
    """
    return transport(p, q, np.subtract.outer(np.arange(len(p)), np.arange(len(q))) ** 2)[1]


def compute_point_cloud_emd(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Compute the EMD with Euclidean cost between all pairs of weighted point clouds.

    Parameters
    ----------
    first, second : ndarray of shape (m, n_points, 1 + n_dimensions) and (n, n_points, 1 + n_dimensions)
        Each point's weight, then its coordinates.

    Returns
    -------
    ndarray of shape (m, n)
    """
    job_count = -1 if len(first) * len(second) > MAX_SERIAL_CLOUD_PAIRS else 1
    return _map_row_blocks(_compute_point_cloud_block, first, second, Parallel(job_count))


def compute_grid_emd(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Compute the EMD between all pairs of 2-D histograms, with the Euclidean distance between cells as the cost.

    Parameters
    ----------
    first, second : ndarray of shape (m, height, width) and (n, height, width)

    Returns
    -------
    ndarray of shape (m, n)
    """
    # These problems are large enough for threads: the solver releases the GIL.
    return _map_row_blocks(_compute_grid_block, first, second, Parallel(-1, prefer="threads"))


def _map_row_blocks(compute_block: Callable, first: np.ndarray, second: np.ndarray, parallel: Parallel) -> np.ndarray:
    """Compute all distances. The EMD is symmetric, so within one set each block skips the earlier blocks' columns."""
    check_matrix_size(first, second)
    is_symmetric = np.array_equal(first, second)
    blocks = np.array_split(np.arange(len(first)), min(len(first), BLOCK_COUNT))
    starts = [rows[0] if is_symmetric else 0 for rows in blocks]
    tasks = list(zip(blocks, starts, strict=True))
    results = parallel(delayed(compute_block)(first[rows], second[start:]) for rows, start in tasks)
    distances = np.empty((len(first), len(second)))
    for (rows, start), result in zip(tasks, results, strict=True):
        distances[rows, start:] = result
        if is_symmetric:
            distances[rows, :start] = distances[:start, rows].T
    return distances


def _compute_grid_block(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    cells = np.indices(first.shape[1:]).reshape(2, -1).T
    costs = np.linalg.norm(cells[:, None] - cells, axis=2)
    targets = _normalize_histograms(second.reshape(len(second), -1), "second")
    distances = np.zeros((len(first), len(second)))
    for row, source in enumerate(_normalize_histograms(first.reshape(len(first), -1), "first")):
        # Under a metric cost the mass that two histograms share stays put, which quarters the problem.
        for column, excess in enumerate(source - targets):
            supply = np.maximum(excess, 0)
            demand = np.maximum(-excess, 0)
            if (mass := min(supply.sum(), demand.sum())) > 0:
                distances[row, column] = mass * _solve_transport(supply / supply.sum(), demand / demand.sum(), costs)[0]
    return distances


def _compute_point_cloud_block(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    from scipy.spatial.distance import cdist

    cloud_count, point_count, column_count = second.shape
    targets = _normalize_histograms(second[..., 0], "second")
    target_points = second[..., 1:].reshape(-1, column_count - 1)
    distances = np.empty((len(first), cloud_count))
    for row, source in enumerate(_normalize_histograms(first[..., 0], "first")):
        costs = cdist(target_points, first[row, :, 1:]).reshape(cloud_count, point_count, -1)
        distances[row] = [
            _solve_transport(target, source, cost)[0] for target, cost in zip(targets, costs, strict=True)
        ]
    return distances


def _normalize_histograms(histograms: ArrayLike, name: str) -> np.ndarray:
    rows = np.ascontiguousarray(validate_histograms(histograms, name), np.float64)
    return rows / rows.sum(1, keepdims=True)


@functools.cache
def _import_solver() -> Callable:
    # `ot.emd2` wraps this function in checks that cost more than the solve, and only warns when it fails.
    with warnings.catch_warnings(action="ignore", category=SyntaxWarning):  # POT's docstrings raise one when compiled.
        from ot.lp.emd_wrap import emd_c

    return emd_c


def _solve_transport(
    source: np.ndarray, target: np.ndarray, cost: np.ndarray, max_iterations: int = MAX_ITERATIONS
) -> tuple[float, np.ndarray]:
    flow, distance, _, _, status = _import_solver()(source, target, cost, max_iterations, 1)
    if status != OPTIMAL_STATUS:
        raise ArithmeticError(f"The transport solver stopped before the optimum ({max_iterations=}, POT {status=}).")
    return float(distance), flow
