"""A cross-validated ridge or elastic net path under glmnet's conventions, and folds by subject."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal, get_args

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from helpers.errors import MAX_MATRIX_ENTRIES, InputError, check_limit
from helpers.ridge.glmnet import solve_glmnet_path
from helpers.ridge.solver import (
    BatchFit,
    Loss,
    ProblemBatch,
    compute_sigmoid,
    insert_warm_start_lambdas,
    solve_path,
    standardize_columns,
)

Solver = Literal["native", "glmnet"]
MAX_GRID_SIZE = 10_000
MAX_EXTRA_DECADES = 4
MIN_GRID_ALPHA = 0.001  # glmnet's substitute for alpha = 0, at which no finite λ gives β = 0.
MIN_PROBABILITY = 1e-5


@dataclass(frozen=True)
class RidgeCV:
    """The result of `cv_ridge`.

    Attributes
    ----------
    lambdas, intercepts : ndarray of shape (n_lambdas,)
    coefs : ndarray of shape (n_lambdas, p)
        On the scale of X.
    cvm, cvsd : ndarray of shape (n_lambdas,)
        The cross-validated binomial deviance or squared error, and its standard error.
    held_out : ndarray of shape (n_lambdas, n)
        Each row's out-of-fold score.
    """

    lambdas: np.ndarray
    coefs: np.ndarray
    intercepts: np.ndarray
    cvm: np.ndarray
    cvsd: np.ndarray
    held_out: np.ndarray

    @property
    def lambda_min(self) -> float:
        """The largest λ that minimizes `cvm`."""
        return float(self.lambdas[self.cvm <= self.cvm.min()].max())

    @property
    def lambda_1se(self) -> float:
        """The largest λ whose `cvm` is within one standard error of the minimum."""
        best_index = self.find_index(self.lambda_min)
        return float(self.lambdas[self.cvm <= self.cvm[best_index] + self.cvsd[best_index]].max())

    @property
    def minimum_is_interior(self) -> bool:
        """Whether `lambda_min` is at neither end of the grid."""
        return bool(self.lambdas.min() < self.lambda_min < self.lambdas.max())

    def coefs_at(self, penalty: float) -> np.ndarray:
        """Return the coefficients, of shape (p,), at the λ nearest to `penalty`."""
        return self.coefs[self.find_index(penalty)]

    def held_out_at(self, penalty: float) -> np.ndarray:
        """Return the out-of-fold scores, of shape (n,), at the λ nearest to `penalty`."""
        return self.held_out[self.find_index(penalty)]

    def find_index(self, penalty: float) -> int:
        """Return the index of the λ nearest to `penalty` on a log scale."""
        return int(np.abs(np.log(self.lambdas / penalty)).argmin())

    def select_lambda(self, rule: str | float) -> RegressionFit:
        """Return the fit at the λ that `rule` selects: "min", "1se", or a number in `lambdas`."""
        penalty = {"min": self.lambda_min, "1se": self.lambda_1se}.get(str(rule), rule)
        if isinstance(penalty, str) or not np.isclose(self.lambdas, penalty, rtol=1e-9, atol=0).any():
            raise InputError(f"{rule=} must be 'min', '1se' or a λ on the grid, which extra_lambdas can add to.")
        return RegressionFit(self, float(self.lambdas[self.find_index(penalty)]))


@dataclass(frozen=True)
class RegressionFit:
    """A path at one λ.

    Attributes
    ----------
    path : RidgeCV
    selected_lambda : float
    coefficients : ndarray of shape (p,)
    held_out_scores : ndarray of shape (n,)
    """

    path: RidgeCV
    selected_lambda: float

    @property
    def coefficients(self) -> np.ndarray:
        return self.path.coefs_at(self.selected_lambda)

    @property
    def held_out_scores(self) -> np.ndarray:
        return self.path.held_out_at(self.selected_lambda)


def person_folds(people: np.ndarray, classes: np.ndarray, count: int, seed: int) -> np.ndarray:
    """Assign each subject to one fold, stratified by class. The result depends on the row order, not on the ids.

    Parameters
    ----------
    people, classes : ndarray of shape (n,)
        Each row's subject id and class.
    count : int
        The number of folds.
    seed : int

    Returns
    -------
    int ndarray of shape (n,)

    Examples
    --------
    >>> person_folds(np.array(["a", "a", "b", "c", "d"]), np.array([0, 0, 0, 1, 1]), 2, seed=0).tolist()
    [0, 0, 1, 0, 1]
    """
    subject_indices, _ = pd.factorize(people)
    class_indices, _ = pd.factorize(classes)
    _, first_rows = np.unique(subject_indices, return_index=True)
    if not 2 <= count <= len(first_rows):
        raise InputError(f"n_folds={count} must be between 2 and the number of subjects ({len(first_rows)}).")
    permutation = np.random.default_rng(seed).permutation(len(first_rows))
    subjects_by_class = permutation[np.argsort(class_indices[first_rows][permutation], kind="stable")]
    return (np.argsort(subjects_by_class) % count)[subject_indices]


def cv_ridge(
    X: ArrayLike,
    y: ArrayLike,
    *,
    folds: Any = 10,
    groups: ArrayLike | None = None,
    seed: int = 0,
    lambdas: ArrayLike | None = None,
    loss: Loss = "logistic",
    solver: Solver = "native",
    tolerance: float = 2e-8,
    alpha: float = 0.0,
    n_lambdas: int = 100,
    extra_lambdas: ArrayLike = (),
) -> RidgeCV:
    """Cross-validate ridge or elastic net regression along a path of λ.

    As in glmnet, each training set's columns are centered and divided by their 1/n standard deviation to give Z, and
    the fit minimizes

        logistic:  −loglik(b, β) / n    + λ α ‖β‖₁ + λ (1 − α) ‖β‖² / 2
        squared:   ‖y − b − Zβ‖² / 2n   + λ α ‖β‖₁ + λ (1 − α) ‖β‖² / (2 sd(y))

    Parameters
    ----------
    X, y : array-like of shape (n, p) and (n,)
    folds : int, scikit-learn splitter, or array-like of shape (n,)
        A number of random folds, or each row's fold.
    groups : array-like of shape (n,), optional
        The rows of a group, such as a subject, stay in one fold.
    seed : int
        Seeds the random folds.
    lambdas : array-like of shape (n_lambdas,), optional
        Used in this order. The default is glmnet's grid, extended by up to four decades while its smallest λ is the
        best. That grid ends early if glmnet stops converging.
    loss : {"logistic", "squared"}
    solver : {"native", "glmnet"}
        The solver for alpha = 0. Otherwise it is always glmnet.
    tolerance : float
        The native solver's relative error in β. For alpha > 0, it is glmnet's threshold, thresh, up to 1e-7.
    alpha : float
        glmnet's mixing parameter α: 0 is ridge and 1 is the lasso.
    n_lambdas : int
        glmnet's nlambda: the size of the default grid before its extension. With 0, only `extra_lambdas` are fitted.
    extra_lambdas : array-like of float
        Always fitted. They are merged into the default grid, or appended to `lambdas`.

    Returns
    -------
    RidgeCV
    """
    _validate_options(loss, solver, alpha, n_lambdas)
    X, y, fold_indices = _validate_data(X, y, _assign_folds(folds, X, y, groups, loss, seed), loss)
    # No row is in the last fold, so the last problem is the fit to all rows.
    training_masks = fold_indices != np.arange(fold_indices.max() + 2)[:, None]
    if any(np.ptp(y[mask]) == 0 for mask in training_masks):
        raise InputError("y has a single value, in all rows or once a fold is held out.")
    design, means, scales = standardize_columns(X)
    explicit_lambdas = _validate_lambdas(() if lambdas is None else lambdas, "lambdas")
    extra_lambdas = _validate_lambdas(extra_lambdas, "extra_lambdas")
    required_lambdas = np.concatenate([explicit_lambdas, np.setdiff1d(extra_lambdas, explicit_lambdas)[::-1]])
    uses_default_grid = lambdas is None and n_lambdas > 0
    if not uses_default_grid and not required_lambdas.size:
        cause = f"{n_lambdas=}" if lambdas is None else f"{lambdas=}"
        raise InputError(f"{cause} needs at least one positive number in extra_lambdas.")

    held_out_indices = fold_indices * len(y) + np.arange(len(y))  # Into the flattened predictions.

    def fit_segments(segments: Sequence[np.ndarray]) -> dict[float, tuple]:
        """Map each λ to its other `RidgeCV` fields. Stop after a segment unless its last λ is the best."""
        if solver == "glmnet" or alpha > 0:
            fits = solve_glmnet_path(design, y, training_masks, segments, loss, alpha, tolerance)
        else:
            fits = _solve_native_path(design, y, training_masks, np.concatenate(segments), loss, tolerance)
        results: dict[float, tuple] = {}
        errors: list[float] = []
        for segment in segments:
            rows = [
                (fit.coefs[-1] / scales, fit.intercepts[-1], fit.predictions.take(held_out_indices))
                for fit in itertools.islice(fits, len(segment))
            ]
            if not rows:
                break
            coefs, intercepts, held_out = map(np.array, zip(*rows, strict=True))
            cvm, cvsd = _compute_cv_errors(held_out, y, fold_indices, loss)
            fields = zip(coefs, intercepts - coefs @ means, cvm, cvsd, held_out, strict=True)
            results.update(zip(segment, fields, strict=False))
            errors.extend(cvm)
            if np.argmin(errors) < len(errors) - 1:
                break
        return results

    # Separate paths, so that `extra_lambdas` change neither the default grid's fits nor its length.
    results = fit_segments([np.unique(required_lambdas)[::-1]]) if required_lambdas.size else {}
    if uses_default_grid:
        default_segments = _build_default_grid(design, y, alpha, n_lambdas)
        results |= fit_segments(default_segments)
        required_lambdas = np.unique([*required_lambdas, *results, default_segments[0][0]])[::-1]
    for penalty in required_lambdas:
        if penalty not in results:
            raise InputError(f"glmnet did not converge at λ = {penalty:.3g}. Use a larger λ, or the native solver.")
    columns = zip(*(results[penalty] for penalty in required_lambdas), strict=True)
    return RidgeCV(required_lambdas, *map(np.array, columns))


def _assign_folds(folds: Any, X: ArrayLike, y: ArrayLike, groups: ArrayLike | None, loss: str, seed: int) -> ArrayLike:
    y = np.atleast_1d(y)
    if isinstance(folds, int | np.integer):
        subject_ids = np.arange(len(y)) if groups is None else np.asarray(groups)
        return person_folds(subject_ids, y if loss == "logistic" else np.zeros(len(y)), int(folds), seed)
    if not hasattr(folds, "get_n_splits"):
        return folds
    test_sets = [test_rows for _, test_rows in folds.split(X, y, groups)]
    rows = np.concatenate(test_sets)
    if sorted(rows) != list(range(len(y))):
        raise InputError(f"folds={type(folds).__name__} must hold out each row exactly once, as KFold does.")
    return np.repeat(range(len(test_sets)), list(map(len, test_sets)))[np.argsort(rows)]


def _validate_options(loss: str, solver: str, alpha: float, n_lambdas: int) -> None:
    if loss not in get_args(Loss):
        raise InputError(f"loss must be one of {get_args(Loss)}; got {loss=}.")
    if solver not in get_args(Solver):
        raise InputError(f"solver must be one of {get_args(Solver)}; got {solver=}.")
    if not 0 <= alpha <= 1:
        raise InputError(f"alpha must be between 0 and 1; got {alpha=}.")
    if not isinstance(n_lambdas, int | np.integer) or not 0 <= n_lambdas <= MAX_GRID_SIZE:
        raise InputError(f"n_lambdas must be an integer between 0 and {MAX_GRID_SIZE:,}; got {n_lambdas=}.")


def _validate_data(
    X: ArrayLike, y: ArrayLike, folds: ArrayLike, loss: str
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return `X` and `y` as float arrays, and `folds` as consecutive indices."""
    check_limit(int(np.size(X)), MAX_MATRIX_ENTRIES, "X", "entries")
    X = np.asarray(X, float)
    y = np.asarray(y, float)
    folds = np.asarray(folds)
    if X.ndim != 2 or not X.size or not y.shape == folds.shape == X.shape[:1]:
        raise InputError(f"X must be (n, p), and y and folds (n,); got {X.shape=}, {y.shape=}, {folds.shape=}.")
    for name, values in {"X": X, "y": y}.items():
        if not np.isfinite(values).all():
            raise InputError(f"{name} must be finite; it contains {values[~np.isfinite(values)][0]}.")
    if loss == "logistic" and (invalid_values := y[~np.isin(y, (0, 1))]).size:
        raise InputError(f"y must be 0 or 1 for {loss=}; it contains {invalid_values[0]:g}.")
    fold_names, fold_indices = np.unique(folds, return_inverse=True)
    if len(fold_names) < 2:
        raise InputError(f"Cross-validation needs at least two folds; every value of folds is {fold_names[0]}.")
    return X, y, fold_indices


def _validate_lambdas(lambdas: ArrayLike, name: str) -> np.ndarray:
    grid = np.atleast_1d(np.asarray(lambdas, float))
    if grid.ndim != 1 or not (np.isfinite(grid) & (grid > 0)).all():
        raise InputError(f"{name} must be a list of positive numbers; got {name}={grid}.")
    return grid


def _build_default_grid(design: np.ndarray, y: np.ndarray, alpha: float, n_lambdas: int) -> list[np.ndarray]:
    """Return glmnet's grid, followed by one segment for each decade of its extension."""
    n, p = design.shape
    max_lambda = np.abs((y - y.mean()) @ design).max() / n / max(alpha, MIN_GRID_ALPHA)
    if max_lambda == 0:
        raise InputError("No column of X is correlated with y, so there is no default grid of λ.")
    if alpha > 0:
        max_lambda *= 1 + 1e-10  # Rounding must not leave a nonzero coefficient at the first λ.
    if n_lambdas == 1:
        return [np.array([max_lambda])]
    points_per_decade = (n_lambdas - 1) / (2 if n < p else 4)
    ends = sorted({n_lambdas + round(decade * points_per_decade) for decade in range(MAX_EXTRA_DECADES + 1)})
    return np.split(max_lambda * 10 ** (-np.arange(ends[-1]) / points_per_decade), ends[:-1])


def _solve_native_path(
    design: np.ndarray, y: np.ndarray, training_masks: np.ndarray, lambdas: np.ndarray, loss: Loss, tolerance: float
) -> Iterator[BatchFit]:
    weights = training_masks / training_masks.sum(1, keepdims=True)
    # Standardizing a column within a fold is equivalent to multiplying its penalty by its variance there.
    variances = weights @ design**2 - (weights @ design) ** 2
    penalty_factors = np.where(variances > 1e-13, variances, 0)
    if loss == "squared":
        penalty_factors /= np.array([[y[mask].std()] for mask in training_masks])
    lambda_scale = 1 / y.std() if loss == "squared" else 1.0  # The preconditioner assumes penalty factors near one.
    problems = ProblemBatch(design, np.broadcast_to(y, weights.shape), weights, penalty_factors / lambda_scale, loss)
    path_lambdas = insert_warm_start_lambdas(lambdas)
    fits = solve_path(problems, (path_lambdas * lambda_scale).tolist(), tolerance)
    return itertools.compress(fits, np.isin(path_lambdas, lambdas))


def _compute_cv_errors(
    held_out: np.ndarray, y: np.ndarray, fold_indices: np.ndarray, loss: Loss
) -> tuple[np.ndarray, np.ndarray]:
    """Return glmnet's cvm and cvsd for each row of `held_out`, of shape (n_lambdas, n)."""
    if loss == "logistic":
        likelihoods = compute_sigmoid(held_out * (2 * y - 1))
        errors = -2 * np.log(likelihoods.clip(MIN_PROBABILITY, 1 - MIN_PROBABILITY))
    else:
        errors = (y - held_out) ** 2
    if len(y) < 3 * (fold_indices.max() + 1):  # glmnet does not group by fold below three rows per fold.
        fold_indices = np.arange(len(y))
    fold_sizes = np.bincount(fold_indices)
    means = errors.mean(1)
    deviations = np.array([np.bincount(fold_indices, row) for row in errors]) / fold_sizes - means[:, None]
    return means, np.sqrt(deviations**2 @ fold_sizes / len(y) / (len(fold_sizes) - 1))
