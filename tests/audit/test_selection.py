import numpy as np
import pandas as pd
import pytest

from helpers.audit import Candidates, compute_selection


@pytest.fixture
def select_cells(create_predictions):
    """Select among faces of two binary attributes, given each face's cell from 0 to 3, or -1 if it is not scored."""

    def run_selection(cells, target=(0.25,) * 4, count=None, seed=0, images=None):
        cells = np.asarray(cells)
        one_hot = np.array([[1, 0], [0, 1], [np.nan, np.nan]])
        indices = {"x": cells // 2, "y": np.where(cells < 0, -1, cells % 2)}
        predictions = {name: create_predictions(one_hot[values]) for name, values in indices.items()}
        names = np.arange(len(cells))
        samples = pd.DataFrame({"sample": names, "image": names if images is None else images, "group": ""})
        return compute_selection({"": Candidates(samples, predictions, np.array(target))}, count, seed)

    return run_selection


def test_subset_and_weights_meet_joint_target(select_cells):
    cells = np.repeat([0, 1, 2, 3, -1], [50, 30, 9, 11, 4])
    tables = select_cells(cells, [0.4, 0.3, 0.1, 0.2])
    selection = tables.selection
    assert np.bincount(cells[selection["selected"]]).tolist() in ([22, 16, 6, 11], [22, 17, 5, 11])
    np.testing.assert_allclose(selection.groupby(cells)["weight"].sum(), [0, 40, 30, 10, 20])
    assert tables.shortfall["missing"].tolist() == [0, 0, 1, 9]
    assert tables.shortfall["images_to_generate"].max() == np.ceil(9 / (11 / 104))


def test_seed_determines_subset(select_cells):
    subsets = [select_cells(np.arange(100) % 4, count=20, seed=seed).selection["selected"] for seed in (0, 0, 1)]
    assert subsets[0].equals(subsets[1])
    assert not subsets[0].equals(subsets[2])


def test_rounding_keeps_marginals_on_target(select_cells):
    cells = np.arange(100) % 4
    selected_cells = cells[select_cells(cells, count=22).selection["selected"]]
    assert (len(selected_cells), (selected_cells // 2).sum(), (selected_cells % 2).sum()) == (22, 11, 11)


def test_images_are_selected_whole(select_cells):
    rng = np.random.default_rng(0)
    cells = rng.choice([0, 1, 2, 3, -1], 200, p=[0.4, 0.2, 0.2, 0.15, 0.05])
    selection = select_cells(cells, images=rng.integers(0, 120, 200)).selection
    assert selection.groupby("image")["selected"].nunique().max() == 1
    counts = np.bincount(cells[selection["selected"]])
    assert counts.min() > 15
    assert np.ptp(counts) <= 1


def test_empty_cell_gives_no_subset_and_marginal_weights(select_cells):
    tables = select_cells(np.repeat([0, 1, 2], [30, 20, 10]), [0.49, 0.21, 0.21, 0.09])
    assert not tables.selection["selected"].any()
    marginals = tables.mix.query("kind == 'weights' and attribute in ('x', 'y')")
    np.testing.assert_allclose(marginals["labelled"], [0.7, 0.3, 0.7, 0.3])


def test_expected_mix_covers_true_mix_that_labels_miss(simulate_classifier):
    rng = np.random.default_rng(0)
    samples = pd.DataFrame({"sample": range(1000), "image": range(1000), "group": ""})
    results = []
    for seed in range(20):
        y_true = rng.choice(2, 1000, p=[0.9, 0.1])
        predictions = simulate_classifier(y_true, rng, 2, signal=2.5)
        tables = compute_selection({"": Candidates(samples, {"x": predictions}, np.full(2, 0.5))}, None, seed)
        row = tables.mix.query("kind == 'subset' and label == 'b'").iloc[0]
        results.append((y_true[tables.selection["selected"]].mean(), *row[["labelled", "expected", "low", "high"]]))
    true_share, labelled, expected, low, high = np.array(results).T
    assert np.mean((low <= true_share) & (true_share <= high)) >= 0.95
    assert np.abs(expected - true_share).mean() < np.abs(labelled - true_share).mean() / 2
