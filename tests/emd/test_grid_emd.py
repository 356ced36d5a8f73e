import numpy as np
import pytest

from helpers.emd import compute_grid_emd, transport


def test_grid_emd_equals_general_solver():
    grids = np.random.default_rng(0).random((3, 4, 5))
    cells = np.argwhere(np.ones((4, 5)))
    costs = np.linalg.norm(cells[:, None] - cells, axis=2)
    expected = [[transport(p.ravel(), q.ravel(), costs)[0] for q in grids] for p in grids]
    assert compute_grid_emd(grids, 2 * grids) == pytest.approx(np.array(expected), abs=1e-12)


def test_grid_emd_within_one_set_equals_row_by_row_result():
    grids = np.random.default_rng(0).random((20, 2, 3))
    expected = np.vstack([compute_grid_emd(grid[None], grids) for grid in grids])
    assert compute_grid_emd(grids, grids) == pytest.approx(expected, abs=1e-12)
