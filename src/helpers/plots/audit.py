"""Plots of an audit: shares against their targets, their trend over ordered groups, and skin tone."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from helpers.plots.group_labels import shorten_group_names
from helpers.plots.style import (
    GRAY,
    PAGE_WIDTH,
    add_explicit_legend,
    compute_series_offset,
    create_subplots,
    draw_intervals,
    truncate_text,
)

MARKERS = "osD^v<>PX*"
SKIN_AXIS_LABELS = {
    "lightness": "lightness L*, corrected for the light",
    "hue_angle": "hue angle, from red to yellow (°)",
}


def plot_share_intervals(shares: pd.DataFrame) -> Figure:
    """Plot a panel for each attribute, a row for each class, and an interval for each of the first ten groups.

    Parameters
    ----------
    shares : DataFrame
        With the columns `group`, `attribute`, `label`, `share`, `low`, `high` and `target`, which may differ between
        groups. The legend has the groups' labels from `shorten_group_names`.
    """
    group_labels = shorten_group_names(shares["group"])
    groups = list(group_labels)[: len(MARKERS)]
    shares = shares[shares["group"].isin(groups)]
    max_class_count = shares.groupby("attribute")["label"].nunique().max()
    height = 1.5 + max_class_count * (0.16 + 0.09 * len(groups))
    figure, panels = create_subplots(shares["attribute"].nunique(), height=height)
    handles = {}
    target_handles = {}
    for axes, (attribute, rows) in zip(panels, shares.groupby("attribute", sort=False), strict=True):
        class_rows = rows.drop_duplicates("label")
        ticks = np.arange(len(class_rows))
        offsets = {group: compute_series_offset(index, len(groups)) for index, group in enumerate(groups)}
        y = (pd.factorize(rows["label"])[0] + rows["group"].map(offsets)).to_numpy(float)
        for index, group in enumerate(groups):
            mask = (rows["group"] == group).to_numpy()
            handles[group] = draw_intervals(
                axes, y[mask], rows[mask], "share", color=f"C{index}", marker=MARKERS[index]
            )
        if (rows.groupby("label")["target"].nunique(dropna=False) == 1).all():
            lines = axes.vlines(class_rows["target"], ticks - 0.42, ticks + 0.42, color="black", lw=1, ls=":")
            target_handles["Target"] = lines
        else:
            axes.hlines(y, rows["target"], rows["share"], color=GRAY, lw=0.5, ls=":", zorder=1)
            target_handles["Each group's target"] = axes.plot(rows["target"], y, "|", color="black", ms=7, mew=1.3)[0]
        axes.set_yticks(ticks, [truncate_text(label.replace("_", " "), 20) for label in class_rows["label"]])
        axes.set(xlabel="share of the faces", xlim=(-0.02, 1.02), ylim=(len(class_rows) - 0.5, -0.5))
        axes.set_title(str(attribute).replace("_", " "))
        axes.xaxis.set_major_formatter(PercentFormatter(1, 0))
        if rows["share"].isna().all():
            axes.text(0.97, 0.5, "no trusted share", transform=axes.transAxes, ha="right")
    labels = [group_labels[group] for group in groups] if len(groups) > 1 else ["Share, with its 95% interval"]
    add_explicit_legend(figure, [*target_handles.values(), *handles.values()], [*target_handles, *labels])
    return figure


def plot_share_trend(shares: pd.DataFrame, group_numbers: Mapping[str, float]) -> Figure:
    """Plot each class's share over ordered groups, such as checkpoints.

    Parameters
    ----------
    shares : DataFrame
        As for `plot_share_intervals`.
    group_numbers : mapping of str to float
        Each group's x coordinate, in increasing order.
    """
    figure, panels = create_subplots(shares["attribute"].nunique(), height=3.4)
    x = list(group_numbers.values())
    for axes, (attribute, rows) in zip(panels, shares.groupby("attribute", sort=False), strict=True):
        for index, (label, class_rows) in enumerate(rows.groupby("label", sort=False)):
            series = class_rows.set_index("group").loc[list(group_numbers)]
            marker = MARKERS[index % len(MARKERS)]
            axes.plot(x, series["share"], marker=marker, ms=4, color=f"C{index}", label=str(label).replace("_", " "))
            axes.fill_between(x, series["low"], series["high"], color=f"C{index}", alpha=0.15, lw=0)
        axes.set(xlabel="the number in the group's name", ylabel="share of the faces", ylim=(0, 1.2))
        axes.set_title(str(attribute).replace("_", " "))
        axes.set_yticks(np.linspace(0, 1, 6))
        axes.yaxis.set_major_formatter(PercentFormatter(1, 0))
        axes.legend(loc="upper center", ncols=2)
    return figure


def plot_skin_tones(summary: pd.DataFrame, group_labels: Mapping[str, str] | None = None) -> Figure:
    """Plot the median, the interquartile range and the middle 90% of each group's skin lightness and hue.

    Parameters
    ----------
    summary : DataFrame
        With the columns `measure`, `group`, `5%`, `25%`, `median`, `75%` and `95%`.
    group_labels : mapping of str to str, optional
        From `shorten_group_names`; by default, for the groups in `summary`.
    """
    groups = list(summary["group"].unique())
    group_labels = group_labels or shorten_group_names(groups)
    height = 1.1 + 0.28 * len(groups)
    figure, panels = create_subplots(len(SKIN_AXIS_LABELS), width=PAGE_WIDTH, height=height, sharey=True)
    for axes, (measure, xlabel) in zip(panels, SKIN_AXIS_LABELS.items(), strict=True):
        rows = summary[summary["measure"] == measure]
        y = [groups.index(group) for group in rows["group"]]
        axes.hlines(y, rows["5%"], rows["95%"], color="C0", lw=1)
        axes.hlines(y, rows["25%"], rows["75%"], color="C0", lw=7)
        axes.plot(rows["median"], y, "|", color="white", ms=7, mew=1.5)
        axes.set_yticks(range(len(groups)), [group_labels[group] for group in groups])
        axes.set(xlabel=xlabel, ylim=(len(groups) - 0.5, -0.5))
    return figure
