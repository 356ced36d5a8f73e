import numpy as np
import pytest
from scipy.special import expit

from helpers.ridge import solver

TOLERANCE = 2e-8
LAMBDAS = np.geomspace(100, 0.01, 100)


def make_problems(row_count, column_count, noise_scale=0.5):
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(row_count, 6))
    design, _, _ = solver.standardize_columns(np.abs(rows[:, None] - rng.normal(size=(column_count, 6))).sum(2))
    y = design[:, 0] + noise_scale * rng.normal(size=row_count) > 0
    training_masks = np.arange(row_count) % 5 != np.arange(5)[:, None]
    weights = training_masks / training_masks.sum(1, keepdims=True)
    return solver.ProblemBatch(design, np.tile(y, (5, 1)), weights, np.ones((5, column_count)), "logistic")


def compute_max_relative_error(problems, fit, penalty):
    """Return the largest relative error in the coefficients, as estimated by an exact Newton step."""
    design = np.c_[problems.design, np.ones(len(problems.design))]
    penalties = np.r_[np.full(problems.design.shape[1], penalty), 0]
    errors = []
    for solution, y, weights in zip(np.c_[fit.coefs, fit.intercepts], problems.targets, problems.weights, strict=True):
        probabilities = expit(design @ solution)
        gradient = weights * (probabilities - y) @ design + penalties * solution
        hessian = design.T * weights * probabilities * (1 - probabilities) @ design + np.diag(penalties)
        errors.append(np.linalg.norm(np.linalg.solve(hessian, gradient)[:-1]) / np.linalg.norm(solution[:-1]))
    return max(errors)


@pytest.mark.parametrize("initial_rank", [128, 4])
@pytest.mark.parametrize("noise_scale", [0.5, 0])
def test_every_problem_reaches_tolerance(monkeypatch, noise_scale, initial_rank):
    monkeypatch.setattr(solver, "INITIAL_RANK", initial_rank)
    problems = make_problems(200, 30, noise_scale)
    for penalty, fit in zip(LAMBDAS, solver.solve_path(problems, LAMBDAS, TOLERANCE), strict=True):
        assert compute_max_relative_error(problems, fit, penalty) < 1.2 * TOLERANCE  # The stopping rule is an estimate.
        np.testing.assert_allclose(fit.predictions, fit.coefs @ problems.design.T + fit.intercepts[:, None], atol=1e-8)


@pytest.mark.filterwarnings("error")
def test_separable_classes_do_not_overflow_at_tiny_lambda():
    problems = make_problems(60, 20, noise_scale=0)
    lambdas = solver.insert_warm_start_lambdas(np.array([1 + 1e-9, 1 + 1e-15, 1, 1e-3, 1e-12]))
    *_, fit = solver.solve_path(problems, lambdas, TOLERANCE)
    training_masks = problems.weights > 0
    np.testing.assert_array_equal(fit.predictions[training_masks] > 0, problems.targets[training_masks])


@pytest.mark.parametrize("initial_rank", [128, 4])
def test_geometric_grid_needs_few_iterations(monkeypatch, initial_rank):
    calls = []
    compute_newton_steps = solver.Preconditioner.compute_newton_steps

    def record_call(*arguments):
        calls.append(arguments)
        return compute_newton_steps(*arguments)

    monkeypatch.setattr(solver.Preconditioner, "compute_newton_steps", record_call)
    monkeypatch.setattr(solver, "INITIAL_RANK", initial_rank)
    list(solver.solve_path(make_problems(200, 30), LAMBDAS, TOLERANCE))
    assert len(calls) < 2.8 * len(LAMBDAS)
