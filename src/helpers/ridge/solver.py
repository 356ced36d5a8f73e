"""Solve many ridge problems that share a design matrix, along a path of λ, by preconditioned conjugate gradients.

Problem k minimizes  Σᵢ weights[k, i] · loss(targets[k, i], b + zᵢ·β) + (λ/2) Σⱼ penalty_factors[k, j] · βⱼ².
The problems advance together, so each iteration is two matrix products for any number of folds.
"""

import functools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

Loss = Literal["logistic", "squared"]
MAX_ITERATIONS = 5_000
MAX_EXTRAPOLATION_POINTS = 32
MAX_EXTRAPOLATION_DISTANCE = 4.0  # In log λ.
MAX_TAYLOR_TERMS = 16
TAYLOR_RADIUS = 2.5  # The assumed radius of convergence in log λ. For the squared loss it is at least π.
# Once the squared error has shrunk by this factor, float32 rounding or linearization could exceed the remainder.
APPROXIMATION_ERROR_RATIO = 1e-6
# A change of Δ in a prediction changes the logistic loss's curvature by a factor of at most e^|Δ|, so a linearized
# gradient has a relative error below |Δ|.
MAX_LINEAR_CHANGE = math.sqrt(APPROXIMATION_ERROR_RATIO)
# A principal axis whose variance is below this multiple of λ has negligible curvature.
MIN_RELATIVE_VARIANCE = 0.02
MIN_REFRESH_INTERVAL = 20
INITIAL_RANK = 128  # The number of principal axes that are first computed for a large design.


@dataclass(frozen=True)
class ProblemBatch:
    """K problems. Each row of `weights` sums to one, and a penalty factor of zero fixes its coefficient at zero."""

    design: np.ndarray  # (n, p), with approximately centered columns
    targets: np.ndarray  # (K, n)
    weights: np.ndarray  # (K, n)
    penalty_factors: np.ndarray  # (K, p)
    loss: Loss

    @functools.cached_property
    def weighted_targets(self) -> np.ndarray:
        return self.weights * self.targets

    @functools.cached_property
    def augmented_design(self) -> np.ndarray:
        """The design, followed by the intercept's column of ones."""
        return _append_column(self.design, 1)

    @functools.cached_property
    def design_float32(self) -> np.ndarray:
        """Products with it take half the time. It is used only for increments since the last exact product."""
        return self.augmented_design.astype(np.float32, copy=False)

    @functools.cached_property
    def augmented_penalty_factors(self) -> np.ndarray:
        return _append_column(self.penalty_factors, 0)

    @functools.cached_property
    def free_mask(self) -> np.ndarray:
        """Zero for a fixed coefficient, and one for the others and the intercept."""
        return _append_column(np.sign(self.penalty_factors), 1)

    def compute_loss_derivatives(self, predictions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the loss's gradient (K, p + 1), and its float32 curvature (K, n) with respect to `predictions`."""
        means = compute_sigmoid(predictions) if self.loss == "logistic" else predictions
        residuals = self.weights * means
        curvature = residuals * (1 - means) if self.loss == "logistic" else self.weights
        residuals -= self.weighted_targets
        return residuals @ self.augmented_design, curvature.astype(np.float32, copy=False)


class BatchFit(NamedTuple):
    """The solutions of K problems at one λ."""

    coefs: np.ndarray  # (K, p)
    intercepts: np.ndarray  # (K,)
    predictions: np.ndarray  # (K, n): the linear predictor, also for rows of weight zero


class Preconditioner:
    """An inverse Hessian that all problems share: exact along the leading principal axes, isotropic elsewhere."""

    def __init__(self, design: np.ndarray, max_rank: int | None) -> None:
        self._design = design
        self._max_rank = max_rank
        self._iterations_until_refresh = 0
        # A full decomposition of a large design is slow, and only a small λ needs it.
        self._decompose_design(max_rank or (INITIAL_RANK if min(design.shape) > 4 * INITIAL_RANK else None))

    def compute_newton_steps(self, gradients: np.ndarray, penalty: float, curvature: np.ndarray) -> np.ndarray:
        """Precondition `gradients` of shape (K, p + 1), intercept last, given the loss's `curvature` (K, n)."""
        if self._iterations_until_refresh <= 0:
            self._refresh_hessian(penalty, curvature)
        self._iterations_until_refresh -= 1
        residual_eigenvalue = penalty + self._residual_curvature
        centered = gradients - gradients[:, -1:] * self._center
        corrections = 1 / (penalty + self._eigenvalues) - 1 / residual_eigenvalue
        steps = centered / residual_eigenvalue + (centered @ self._eigenvectors * corrections) @ self._eigenvectors.T
        steps[:, -1] = gradients[:, -1] / self._total_curvature - steps @ self._center
        return steps

    def _decompose_design(self, max_rank: int | None) -> None:
        self._variances, axes = _compute_principal_axes(self._design, max_rank)
        self._scores = self._design @ axes
        self._axes = _append_column(axes.T, 0).T  # The intercept's row is zero.
        self._residual_variance = float(self._variances[-1]) if max_rank else 0.0

    def _refresh_hessian(self, penalty: float, curvature: np.ndarray) -> None:
        min_variance = MIN_RELATIVE_VARIANCE * penalty
        if self._residual_variance > min_variance and not self._max_rank:
            self._decompose_design(None)
        rank = max(1, int((self._variances > min_variance).sum()))
        scores = self._scores[:, :rank]
        axes = self._axes[:, :rank]
        weights = curvature.mean(0, dtype=scores.dtype)
        self._total_curvature = float(weights.sum())
        self._residual_curvature = self._total_curvature * self._residual_variance
        center = weights @ scores / self._total_curvature
        weighted_scores = (scores - center) * np.sqrt(weights)[:, None]
        eigenvalues, rotation = np.linalg.eigh(weighted_scores.T @ weighted_scores)
        self._eigenvalues = np.maximum(eigenvalues, 0)
        self._eigenvectors = axes @ rotation
        self._center = axes @ center
        # Refresh again once the iterations have cost twice as much as this refresh.
        refresh_cost = rank**2 * (len(scores) + 2 * len(axes) + 15 * rank)
        iteration_cost = 4 * len(scores) * len(axes) * len(curvature)
        self._iterations_until_refresh = MIN_REFRESH_INTERVAL + round(2 * refresh_cost / iteration_cost)


def solve_path(
    problems: ProblemBatch, lambdas: Sequence[float], tolerance: float, max_rank: int | None = None
) -> Iterator[BatchFit]:
    """Yield the fit at each of the decreasing `lambdas`. `tolerance` is the relative error in the coefficients."""
    preconditioner = Preconditioner(problems.design, max_rank)
    means = np.vecdot(problems.weights, problems.targets)
    intercepts = np.log(means / (1 - means)) if problems.loss == "logistic" else means
    solution = _append_column(np.zeros_like(problems.penalty_factors), intercepts)
    history = np.zeros((MAX_EXTRAPOLATION_POINTS, solution.size), solution.dtype)  # A ring buffer of solutions.
    log_lambdas = np.log(lambdas)
    for index, penalty in enumerate(map(float, lambdas)):
        if index:
            history_indices = np.arange(max(0, index - len(history)), index)
            # Rounding makes the offsets of a geometric grid repeat, so that their weights are cached.
            offsets = (log_lambdas[history_indices] - log_lambdas[index]).round(12)
            weights = np.zeros(len(history), history.dtype)
            weights[history_indices % len(history)] = _compute_extrapolation_weights(tuple(offsets.tolist()), tolerance)
            solution = (weights @ history).reshape(solution.shape)
        fit, refined_solution = _minimize_objective(problems, penalty, solution, preconditioner, tolerance)
        history[index % len(history)] = refined_solution.ravel()
        yield fit


def insert_warm_start_lambdas(lambdas: np.ndarray) -> np.ndarray:
    """Add values to the decreasing `lambdas` so that the path starts at 1 or more, in steps of about one log unit."""
    max_lambda = max(1, lambdas[0])
    candidates = np.geomspace(max_lambda, lambdas[-1], 2 + int(np.log(max_lambda / lambdas[-1])))
    log_distances = np.abs(np.log(candidates[:, None] / lambdas)).min(1)
    return np.sort(np.concatenate([lambdas, candidates[log_distances > 0.5]]))[::-1]


def standardize_columns(X: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the standardized `X`, and its column means and scales. A constant column's scale is infinite."""
    means = X.mean(0)
    scales = np.where(np.ptp(X, axis=0) > 0, X.std(0), np.inf)
    return (X - means) / scales, means, scales


def compute_sigmoid(x: np.ndarray) -> np.ndarray:
    with np.errstate(over="ignore"):  # An overflow gives the correct limit, zero.
        denominator = np.exp(-x)
    denominator += 1
    return np.reciprocal(denominator, out=denominator)


def _append_column(matrix: np.ndarray, values: float | np.ndarray) -> np.ndarray:
    return np.column_stack([matrix, np.full(len(matrix), values, matrix.dtype)])


@functools.lru_cache
def _compute_extrapolation_weights(offsets: tuple[float, ...], tolerance: float) -> np.ndarray:
    """Return the weights that predict the solution at λ from those at λ · exp(`offsets`).

    The path is smooth in log λ. The weights cancel the terms of its Taylor series by least squares, with a penalty
    because they amplify the solutions' errors.
    """
    nodes = np.array(offsets)
    mask = nodes <= max(MAX_EXTRAPOLATION_DISTANCE, nodes.min())
    node_count = int(mask.sum())
    taylor_terms = (nodes[mask] / TAYLOR_RADIUS) ** np.arange(min(node_count, MAX_TAYLOR_TERMS))[:, None]
    system = np.vstack([taylor_terms, tolerance / 2 * np.eye(node_count)])
    weights = np.zeros(len(nodes))
    weights[mask] = np.linalg.lstsq(system, np.eye(len(system))[0])[0]  # Only the constant term remains.
    return weights


def _minimize_objective(
    problems: ProblemBatch, penalty: float, solution: np.ndarray, preconditioner: Preconditioner, tolerance: float
) -> tuple[BatchFit, np.ndarray]:
    """Update `solution` (K, p + 1), intercept last. Return the fit, and the solution after one more Newton step."""
    penalties = penalty * problems.augmented_penalty_factors
    direction = previous_gradient = np.zeros_like(solution)
    previous_decrement = np.full(len(solution), np.inf, solution.dtype)
    rounding_error = (50 * np.finfo(solution.dtype).eps) ** 2  # Lets a problem whose solution is β = 0 converge.
    use_full_precision = True
    for _ in range(MAX_ITERATIONS):
        if use_full_precision:
            predictions = solution @ problems.augmented_design.T
            loss_gradient, curvature = problems.compute_loss_derivatives(predictions)
            accumulated_change = 0.0
        penalty_gradient = penalties * solution
        gradient = (loss_gradient + penalty_gradient) * problems.free_mask
        newton_step = preconditioner.compute_newton_steps(gradient, penalty, curvature) * problems.free_mask
        # The Newton decrement bounds λ‖error‖², so this tests the relative error of the coefficients.
        decrement = np.vecdot(gradient, newton_step)
        max_decrement = tolerance**2 * np.vecdot(penalty_gradient, solution) + rounding_error
        if use_full_precision:
            min_reliable_decrement = APPROXIMATION_ERROR_RATIO * decrement
            use_full_precision = False
        elif use_full_precision := bool((np.maximum(decrement, max_decrement) < min_reliable_decrement).any()):
            continue
        is_unconverged = decrement > max_decrement
        if not is_unconverged.any():
            return BatchFit(solution[:, :-1], solution[:, -1], predictions), solution - newton_step

        momentum = np.maximum(decrement - np.vecdot(previous_gradient, newton_step), 0) / previous_decrement
        direction = momentum[:, None] * direction - newton_step
        change = direction.astype(np.float32) @ problems.design_float32.T
        residual_change = curvature * change
        line_curvature = np.vecdot(residual_change, change) + np.vecdot(penalties * direction, direction)
        step_size = -np.vecdot(gradient, direction) / np.where(is_unconverged, line_curvature, np.inf)
        if problems.loss == "logistic":  # The curvature changes by at most e^|Δ|, so this damped step always descends.
            max_change = np.abs(step_size) * np.abs(change).max(1) + 1e-30
            step_size *= np.log1p(max_change) / max_change
            accumulated_change += max_change.max()
        step_size = step_size[:, None]
        solution += step_size * direction
        change *= step_size.astype(np.float32)
        predictions += change
        if accumulated_change < MAX_LINEAR_CHANGE:  # A Hessian product in float32 replaces the sigmoid in float64.
            loss_gradient += step_size * (problems.design_float32.T @ residual_change.T).T
        else:
            loss_gradient, curvature = problems.compute_loss_derivatives(predictions)
            accumulated_change = 0.0
        previous_gradient = gradient
        previous_decrement = np.where(is_unconverged, decrement, np.inf)
    raise ArithmeticError(f"Ridge regression did not converge at λ = {penalty:.3g}.")


def _compute_principal_axes(design: np.ndarray, max_rank: int | None) -> tuple[np.ndarray, np.ndarray]:
    """Return decreasing variances and orthonormal axes (p, rank); with `max_rank`, by randomized subspace iteration."""
    n, p = design.shape
    if max_rank:
        basis = np.random.default_rng(0).standard_normal((p, min(max_rank, p))).astype(design.dtype)
        for _ in range(2):
            basis, _ = np.linalg.qr(design.T @ (design @ basis))
        variances, axes = _compute_principal_axes(design @ basis, None)
        return variances, basis @ axes
    eigenvalues, eigenvectors = np.linalg.eigh(design.T @ design if p <= n else design @ design.T)
    indices = np.flatnonzero(eigenvalues >= eigenvalues[-1] * 1e-13)[::-1]
    eigenvalues = np.maximum(eigenvalues[indices], 1e-30)
    eigenvectors = eigenvectors[:, indices]
    return eigenvalues / n, eigenvectors if p <= n else design.T @ (eigenvectors / np.sqrt(eigenvalues))
