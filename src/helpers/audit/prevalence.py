"""Class prevalences: the rows of shares.csv and overall.csv."""

from collections.abc import Callable, Sequence
from enum import IntEnum, auto

import numpy as np
import pandas as pd
from scipy.special import rel_entr

from helpers.audit.error_model import PrevalenceEstimate
from helpers.audit.statistics import (
    compute_binomial_interval,
    compute_effective_size,
    compute_sign_test,
    count_independent_tests,
)
from helpers.classifiers import Predictions
from helpers.config import Attributes

SHARE_COLUMNS = [
    "attribute", "method", "label", "count", "share", "low", "high", "withheld", "target", "p_value", "status", "group",
    "unscored", "worst_low", "worst_high", "distinct",
]  # fmt: skip
OVERALL_COLUMNS = [
    "attribute", "method", "p_value", "fairness_discrepancy", "kl_divergence", "total_variation", "group"
]  # fmt: skip


class ShareStatus(IntEnum):
    """How a row of shares.csv was computed, or why it has no share. `reporting.format_share_table` gives the text."""

    ESTIMATED = auto()
    COUNTED = auto()
    CHECKED = auto()
    TOO_FEW_CHECKS = auto()
    NONRANDOM_CHECKS = auto()
    NOTHING_SCORED = auto()
    SWAPPED_CHANNELS = auto()
    DISTRIBUTION_SHIFT = auto()
    MISSING_FACES = auto()
    MOSTLY_OCCLUDED = auto()
    MOSTLY_UNSCORED = auto()


def count_label_shares(
    label_table: pd.DataFrame,
    class_pairs: Attributes,
    compute_sign_test: Callable[[np.ndarray, Sequence[str]], float] = compute_sign_test,
    cluster_ids: np.ndarray | None = None,
) -> pd.DataFrame:
    """Count each method's labels and test an even split: by the sign test, or for more than two classes binomially.

    Parameters
    ----------
    label_table : DataFrame
        From `PredictionSet.build_label_table`, for one or more methods.
    class_pairs : mapping of str to pair of str
    compute_sign_test : callable
        Maps labels and two classes to a p-value.
    cluster_ids : int ndarray of shape (len(label_table),), optional
        If two labels share a cluster, intervals and binomial tests use the effective sample size.

    Returns
    -------
    DataFrame
        With `SHARE_COLUMNS`.
    """
    from scipy import stats

    rows = []
    table = label_table.assign(cluster_id=np.arange(len(label_table)) if cluster_ids is None else cluster_ids)
    for (attribute, method), method_rows in table.groupby(["attribute", "method"], sort=False):
        classes = class_pairs[str(attribute)]
        labels = method_rows["label"].to_numpy()
        counts = [int((labels == label).sum()) for label in classes]
        total = sum(counts)
        size = compute_effective_size(method_rows.loc[method_rows["label"].isin(classes), "cluster_id"].to_numpy())
        target = 1 / len(classes)
        common = {"attribute": attribute, "method": method, "withheld": len(labels) - total, "target": target}
        common |= {"group": "", "status": ShareStatus.COUNTED}
        for label, count in zip(classes, counts, strict=True):
            row = common | {"label": label, "count": count}
            if total:
                effective_count = count * size / total
                low, high = compute_binomial_interval(effective_count, size)
                if len(classes) == 2 and size == total:
                    p_value = compute_sign_test(labels, classes)
                else:
                    # Rounding both counts gives two complementary classes the same p-value.
                    trial_count = max(1, round(effective_count) + round((total - count) * size / total))
                    p_value = stats.binomtest(round(effective_count), trial_count, target).pvalue
                row |= {"share": count / total, "low": low, "high": high, "p_value": p_value}
            rows.append(row)
    return pd.DataFrame(rows, columns=SHARE_COLUMNS)


def build_share_rows(predictions: Predictions, estimate: PrevalenceEstimate | None, target: np.ndarray) -> pd.DataFrame:
    """Build the numeric columns of shares.csv for one attribute.

    Parameters
    ----------
    predictions : Predictions
    estimate : PrevalenceEstimate or None
        Without one, only the counts are given.
    target : ndarray of shape (n_classes,)

    Returns
    -------
    DataFrame
        A row for each class. `worst_low` and `worst_high` equal the interval, which allows for unscored samples.
    """
    label_indices = predictions.label_indices
    is_unscored = ~predictions.scored_mask
    table = pd.DataFrame({"label": predictions.classes, "target": target})
    table["count"] = np.bincount(label_indices[label_indices >= 0], minlength=len(table))
    table["withheld"] = int((label_indices < 0).sum())
    table["unscored"] = int(is_unscored.sum())
    if estimate is None:
        return table
    return table.assign(
        share=estimate.prevalence,
        low=estimate.low,
        high=estimate.high,
        p_value=estimate.compute_p_values(target),
        worst_low=estimate.low,
        worst_high=estimate.high,
    )


def compute_overall_tests(shares: pd.DataFrame) -> pd.DataFrame:
    """Test each attribute's shares jointly against the target, and measure their distance from it.

    Parameters
    ----------
    shares : DataFrame
        With `SHARE_COLUMNS`.

    Returns
    -------
    DataFrame
        A row for each group, attribute and method. `p_value` is the smallest class's, with Bonferroni's correction.
        `fairness_discrepancy` is the Euclidean distance (Choi et al. 2020), and `kl_divergence` is in nats.
    """
    results = []
    blocks = shares.dropna(subset="share").groupby(["group", "attribute", "method"], sort=False)
    for (group, attribute, method), rows in blocks:
        differences = rows["share"] - rows["target"]
        test_count = count_independent_tests(len(rows))
        p_value = min(1, rows["p_value"].min() * test_count)
        kl_divergence = rel_entr(rows["share"], rows["target"]).sum()
        distances = (np.linalg.norm(differences), kl_divergence, differences.abs().sum() / 2)
        results.append((attribute, method, p_value, *distances, group))
    return pd.DataFrame(results, columns=OVERALL_COLUMNS)
