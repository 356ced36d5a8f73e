import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from helpers import InputError, emd_matrix, grey_histograms, transport
from helpers.emd import compute_quantile_emd, encode_quantiles

HISTOGRAMS = arrays(np.int64, (3, 12), elements=st.integers(0, 50)).filter(lambda rows: rows.sum(1).all())


@pytest.mark.parametrize(
    ("p", "q", "expected"),
    [([0.2, 0.8], [0.8, 0.2], 0.6), ([1, 0, 0, 0], [0, 0, 0, 1], 3), ([3, 2, 1, 4], [2, 4, 8, 6], 0.5)],
    ids=["histograms are not values", "cost is not squared", "masses differ"],
)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_emd_matches_known_values(p, q, expected, dtype):
    assert emd_matrix(np.array([p], dtype), [q])[0, 0] == pytest.approx(expected)
    assert transport(np.array(p, dtype), q)[0] == pytest.approx(expected)


@pytest.mark.parametrize(
    ("histogram", "message"),
    [([0, 0], r"q\[0\] is empty"), ([1, -1], r"q\[0, 1\]=-1"), ([1, np.nan], r"q\[0, 1\]=nan"), ([1, 2, 3], "2 and 3")],
)
def test_emd_matrix_rejects_invalid_histogram(histogram, message):
    with pytest.raises(InputError, match=message):
        emd_matrix([[1, 1]], [histogram])


@pytest.mark.parametrize("compute_distances", [emd_matrix, compute_quantile_emd])
def test_distance_matrix_size_is_limited(compute_distances):
    with pytest.raises(InputError, match="limit"):
        compute_distances(np.ones((20_000, 2)), np.ones((20_000, 2)))


def test_emd_matrix_is_invariant_to_upsampling():
    images = np.random.default_rng(0).integers(0, 256, (1, 20, 20, 3), np.uint8)
    assert emd_matrix(grey_histograms(images), grey_histograms(images.repeat(2, 1).repeat(2, 2))) == 0


@given(HISTOGRAMS)
def test_emd_matrix_is_metric(rows):
    distances = emd_matrix(rows, rows)
    assert (distances == distances.T).all()
    assert not distances.diagonal().any()
    assert distances[0, 2] <= distances[0, 1] + distances[1, 2] + 1e-12
    assert (distances[0, 1] < 1e-12) == (rows[0] * rows[1].sum() == rows[1] * rows[0].sum()).all()


@given(HISTOGRAMS)
def test_emd_matrix_matches_pot(rows):
    import ot

    p, q = rows[:2] / rows[:2].sum(1, keepdims=True)
    cost = ot.dist(np.arange(12.0)[:, None], metric="cityblock")
    assert emd_matrix(rows[:1], rows[1:2])[0, 0] == pytest.approx(ot.emd2(p, q, cost), abs=1e-9)


def test_quantile_emd_matches_pot_under_squared_cost():
    import ot

    first, second = np.sort(np.random.default_rng(0).integers(0, 256, (2, 5, 4), np.uint8))
    expected = np.mean([ot.emd2_1d(a.astype(float), b.astype(float)) for a, b in zip(first, second, strict=True)])
    assert compute_quantile_emd(first.reshape(1, -1), second.reshape(1, -1)).item() == pytest.approx(expected)


def test_quantile_emd_of_uint8_rows_is_exact_beyond_float32_range():
    rows = np.random.default_rng(0).choice(np.array([0, 1, 255], np.uint8), (4, 5001))
    differences = rows[:, None].astype(int) - rows
    np.testing.assert_array_equal(compute_quantile_emd(rows, rows), (differences**2).mean(2))


def test_encode_quantiles_divides_value_between_atoms():
    assert encode_quantiles(np.array([9.0, -9, 3]), 2).tolist() == [128 - 5, 128 + 7]
