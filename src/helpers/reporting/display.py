"""An audit's tables as people read them. Each row keeps the index of its source row."""

import pandas as pd

from helpers.reporting.text import format_class_name, format_p_value, format_percent


def build_share_display(shares: pd.DataFrame) -> pd.DataFrame:
    """Format shares as percentages, without the columns that never vary.

    Parameters
    ----------
    shares : DataFrame
        Rows of `shares`, `intersections` or `share_table` of an `AuditResult`.

    Returns
    -------
    DataFrame of str
    """
    columns = {
        "group": shares["group"],
        "attribute": shares["attribute"].map(format_class_name),
        "class": shares["label"].map(format_class_name),
        "share": shares["share"].map(format_percent),
        "95% interval": _format_intervals(shares),
        "target": shares["target"].map(format_percent),
        "p": [format_p_value(p_value, equals="") for p_value in shares["p_value"]],
    }
    return pd.DataFrame(columns).drop(columns=[] if shares["group"].nunique() > 1 else "group")


def build_comparison_display(comparisons: pd.DataFrame) -> pd.DataFrame:
    """Format differences as positive percentage points, largest first. Of two complementary classes, one is kept.

    Parameters
    ----------
    comparisons : DataFrame
        `AuditResult.comparisons`.

    Returns
    -------
    DataFrame
    """
    pairs = comparisons.groupby(["attribute", "group", "other"], sort=False)["difference"]
    rows = comparisons[(pairs.transform("size") != 2) | (pairs.rank(method="first", ascending=False) == 1)]
    is_positive = rows["difference"] >= 0
    low = (100 * rows["low"].where(is_positive, -rows["high"])).map(round)
    high = (100 * rows["high"].where(is_positive, -rows["low"])).map(round)
    columns = {
        "attribute": rows["attribute"].map(format_class_name),
        "class": rows["label"].map(format_class_name),
        "higher in": rows["group"].where(is_positive, rows["other"]),
        "than in": rows["other"].where(is_positive, rows["group"]),
        "points": (100 * rows["difference"].abs()).map(round),
        "interval": low.astype(str) + " to " + high.astype(str),
        "p": [format_p_value(p_value, equals="") for p_value in rows["p_value"]],
    }
    return pd.DataFrame(columns).sort_values("points", ascending=False, kind="stable")


def build_agreement_display(agreement: pd.DataFrame) -> pd.DataFrame:
    """Format `AuditResult.agreement` with the group first, and rates as percentages."""
    columns = {
        **agreement[["group", "attribute", "checked", "faces", "ties"]].rename(columns={"faces": "answered"}),
        "agreement": agreement["agreement"].map(format_percent),
        "95% interval": _format_intervals(agreement),
        "between raters": agreement["rater_agreement"].map(format_percent),
    }
    return pd.DataFrame(columns)


def build_confusion_display(confusion: pd.DataFrame) -> pd.DataFrame:
    """Format `AuditResult.confusion` with the group first, and each count's percentage of the people's class."""
    totals = confusion.groupby(["group", "attribute", "people"])["faces"].transform("sum")
    table = confusion[["group", "attribute", "people", "labeller", "faces"]]
    return table.assign(**{"of people's class": (confusion["faces"] / totals).map(format_percent)})


def _format_intervals(rows: pd.DataFrame) -> pd.Series:
    intervals = rows["low"].map(format_percent).astype(str) + " to " + rows["high"].map(format_percent).astype(str)
    return intervals.where(rows["low"].notna(), "")
