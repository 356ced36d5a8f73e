"""The report that `label` writes: its sections, and the files of their figures and tables."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from helpers.audit import parse_group_numbers
from helpers.datasets import Reference
from helpers.io import LazyImage, format_csv
from helpers.plots import (
    plot_labelled_images,
    plot_share_intervals,
    plot_share_trend,
    plot_skin_tones,
    shorten_group_names,
)
from helpers.reporting.actions import build_gate_display
from helpers.reporting.display import (
    build_agreement_display,
    build_comparison_display,
    build_confusion_display,
    build_share_display,
)
from helpers.reporting.gallery import Gallery, build_gallery
from helpers.reporting.html import (
    RESEMBLANCE_DEFINITION,
    Files,
    ReportItem,
    create_figure_item,
    create_paged_table_item,
    create_text_item,
    render_report,
)
from helpers.reporting.image_grids import build_class_grids, build_status_grids, select_contact_sheet
from helpers.reporting.methods import describe_methods
from helpers.reporting.tables import escape_latex, format_latex, prepare_display_table
from helpers.reporting.text import (
    SYNTHETIC_REFERENCE_MARK,
    SYNTHETIC_REFERENCE_NOTICE,
    AuditResult,
    format_class_name,
    format_p_value,
    format_percent,
)
from helpers.reporting.thumbnails import create_views

MAX_PLOTTED_GROUPS = 10
GROUP_COLUMNS = ("group", "other", "higher in", "than in")
CLASS_GRID_INTRODUCTION = (
    "Look at these before you trust a share. The least typical faces are where errors show first. "
    "Click a face to enlarge it, with its scene if it was cropped from one."
)
LABEL_DEFINITIONS = {
    "resemblance": RESEMBLANCE_DEFINITION,
    "paper": "A label is the sign of a regression coefficient, which changes with the rest of the batch.",
    "prompts": "A label is a model's perception, learnt from captions with their stereotypes.",
}
SKIN_TONE_EXPLANATION = (
    "Skin tone is read from the cheeks and nose, and needs no classes. Lightness is corrected for the light, mostly by "
    "how much blue the skin absorbs, so a warm or cool tint still moves it. It compares groups; it is not accurate "
    "for one face, and it says nothing of race."
)


def build_audit_files(
    result: AuditResult, images: Sequence[LazyImage], manifest: Mapping[str, Any], reference: Reference | None = None
) -> Files:
    """Render an audit's report, figures, tables and methods paragraph.

    Parameters
    ----------
    result : AuditResult
    images : sequence of LazyImage
        The samples.
    manifest : mapping
        The manifest of the `label` command.
    reference : Reference, optional
        If given, the report shows the reference images that contribute most to each class.

    Returns
    -------
    dict of str to bytes
        The content of each relative path.
    """
    views = create_views(result.label_table, images)
    class_grids = build_class_grids(result.label_table, views, reference)
    status_grids = build_status_grids(result.label_table, views)
    contact_views = select_contact_sheet(result.label_table, views)
    grid_views = [view for grid in (*class_grids, *status_grids) for view in grid.views]
    gallery = build_gallery(result, views, grid_views, contact_views)
    builder = _SectionBuilder(result, gallery)
    methods = describe_methods(result, manifest)
    class_items = list(map(gallery.create_grid_item, class_grids))
    opening = builder.build_opening()
    sections = {
        "The gate": builder.build_gate_section(),
        "Shares against the target": builder.build_share_section(),
        "Differences between groups": builder.build_comparison_section(),
        "Requested against drawn": builder.build_request_section(),
        "Checked by people": builder.build_check_section(),
        "Intersections": builder.build_intersection_section(),
        "Skin tone": builder.build_skin_tone_section(),
        "Key to the groups": builder.build_key_section(),
        "The faces in each class": [create_text_item(CLASS_GRID_INTRODUCTION), *class_items] if class_items else [],
        "Faces without a label": list(map(gallery.create_grid_item, status_grids)),
        "Notes": list(map(create_text_item, result.notes)),
        "Methods, for a paper": list(map(create_text_item, methods)),
    }
    contact_sheet = plot_labelled_images(gallery.contact_images, result.label_table)
    builder.add_figure("contact_sheet", contact_sheet, "", formats=("png",), faces=True)
    report = render_report(
        "The mix of these generated faces",
        opening,
        sections,
        manifest["parameters"] | manifest["labeller"],
        [manifest["reference"].get("credit", "")],
        notice=builder.notice,
        label_definition=LABEL_DEFINITIONS[manifest["parameters"]["method"]],
        gallery=gallery.data | {"groupLabels": [builder.group_labels[name] for name in gallery.data["groups"]]},
    )
    texts = {f"tables/{name}.csv": format_csv(table) for name, table in result.tables.items()}
    texts["methods.txt"] = "\n\n".join(methods) + "\n"
    texts["methods.tex"] = "\n\n".join(map(escape_latex, methods)) + "\n"
    return builder.files | {name: text.encode() for name, text in texts.items()} | {"report.html": report}


@dataclass
class _SectionBuilder:
    """Build the sections with figures or tables, and collect their files."""

    result: AuditResult
    gallery: Gallery
    files: Files = field(default_factory=dict)

    @property
    def notice(self) -> str:
        return SYNTHETIC_REFERENCE_NOTICE if self.result.is_synthetic_reference else ""

    @property
    def predicted_shares(self) -> pd.DataFrame:
        return self.result.share_table[~self.result.share_table["is_checked"]]

    @functools.cached_property
    def groups(self) -> list[str]:
        return list(self.predicted_shares["group"].unique())

    @functools.cached_property
    def group_labels(self) -> dict[str, str]:
        return shorten_group_names(self.groups)

    @property
    def has_group_key(self) -> bool:
        return len(self.groups) > 1 and any(name != label for name, label in self.group_labels.items())

    def add_figure(self, name: str, figure: Figure, caption: str, **options: Any) -> ReportItem:
        if self.result.is_synthetic_reference:
            figure.text(0.995, 0.005, SYNTHETIC_REFERENCE_MARK, ha="right", size=6, color="#b00000")
        item, files = create_figure_item(name, figure, caption, **options)
        self.files |= files
        return item

    def add_table(self, name: str, table: pd.DataFrame, caption: str, csv_name: str = "", **options: Any) -> ReportItem:
        """Store `table` as LaTeX and return its item, both with the groups' short labels.

        `csv_name` names its source table, if that is not `name`. `options` are for `create_paged_table_item`.
        """
        table = table.drop(columns=["note", "group"] if len(self.groups) == 1 else "note", errors="ignore")
        labels = {column: table[column].map(self.group_labels) for column in GROUP_COLUMNS if column in table}
        table = prepare_display_table(table.assign(**labels))
        self.files[f"tables/{name}.tex"] = format_latex(table, f"{caption} {self.notice}".strip()).encode()
        return create_paged_table_item(table, caption, f"tables/{csv_name or name}.csv", **options)

    def add_share_table(self, name: str, shares: pd.DataFrame, caption: str, csv_name: str = "") -> ReportItem:
        """Add a table in which each share opens its faces."""
        cell_keys = shares[["group", "attribute", "label"]].itertuples(index=False, name=None)
        links = [[self.gallery.cell_indices[key]] for key in cell_keys]
        return self.add_table(name, build_share_display(shares), caption, csv_name, link_column="share", links=links)

    def build_key_section(self) -> list[ReportItem]:
        if not self.has_group_key:
            return []
        key = pd.DataFrame({"short label": self.group_labels.values(), "group": self.groups})
        self.files["tables/group_key.csv"] = format_csv(key.rename(columns={"short label": "short_label"})).encode()
        caption = "The label that figures and tables give each group, and its full name."
        return [create_paged_table_item(key, caption, "tables/group_key.csv")]

    def build_opening(self) -> list[ReportItem]:
        caption = "Each class's share, and its target."
        if len(self.groups) > MAX_PLOTTED_GROUPS:
            caption += f" The first {MAX_PLOTTED_GROUPS} groups are drawn."
        if self.has_group_key:
            caption += " Full names are under “Key to the groups”."
        figure_item = self.add_figure("shares", plot_share_intervals(self.predicted_shares), caption)
        return [*map(create_text_item, self.result.findings), figure_item]

    def build_gate_section(self) -> list[ReportItem]:
        gate = self.result.gate
        if gate.empty:
            return []
        caption = (
            f"Total variation from the target, against the limit of {gate['max_skew'].iloc[0]:g}. The 96% intervals' "
            "lower ends allow for all the rows together. What would settle a row assumes that its shares stay."
        )
        return [self.add_table("gate", build_gate_display(gate), caption)]

    def build_request_section(self) -> list[ReportItem]:
        requested = self.result.requested
        if requested.empty:
            return []
        names = {name: requested[name].map(format_class_name) for name in ("attribute", "requested", "drawn")}
        table = requested.assign(**names, share=requested["share"].map(format_percent))
        caption = (
            "Faces by the class that was requested and the likeliest class, and their share of those so requested."
        )
        return [self.add_table("requested", table, caption)]

    def build_share_section(self) -> list[ReportItem]:
        shares = self.predicted_shares
        caption = "Each class's share, with a test against its target."
        items = [self.add_share_table("shares", shares, caption)]
        items += map(create_text_item, shares["note"].unique())

        overall = self.result.overall
        p_values = [format_p_value(p_value, equals="") for p_value in overall["p_value"]]
        distances = overall[
            ["group", "attribute", "method", "fairness_discrepancy", "kl_divergence", "total_variation"]
        ]
        bounds = overall[["total_variation_low", "total_variation_high"]].to_numpy(float)
        distances = distances.rename(columns={"kl_divergence": "KL divergence"})
        distances["its 95% interval"] = ["" if pd.isna(low) else f"{low:.2f} to {high:.2f}" for low, high in bounds]
        distances["p"] = p_values
        caption = "Each attribute as a whole: three distances from the target (0 is none), and one test."
        caption += " Its p is the smallest of the classes', corrected for their number."
        items.append(self.add_table("overall", distances, caption))

        aggregations = {
            "labelled": ("count", "sum"),
            "withheld": ("withheld", "first"),
            "of which not scored": ("unscored", "first"),
            self.result.distinct_heading: ("distinct", "first"),
        }
        counts = shares.groupby(["group", "attribute"], sort=False).agg(**aggregations).reset_index()
        caption = "Faces counted. One that is too close to call is withheld, but still counts towards shares."
        items.append(self.add_table("counts", counts, caption, "shares"))
        return items

    def build_comparison_section(self) -> list[ReportItem]:
        if self.result.comparisons.empty:
            return []
        caption = (
            "Differences in percentage points, largest first. "
            "The 95% intervals and tests allow for all the comparisons together."
        )
        table = build_comparison_display(self.result.comparisons)
        classes = self.result.comparisons.loc[table.index, ["attribute", "label"]].to_numpy()
        links = [
            [self.gallery.cell_indices[group, attribute, label] for group in pair]
            for pair, (attribute, label) in zip(table[["higher in", "than in"]].to_numpy(), classes, strict=True)
        ]
        items = [self.add_table("comparisons", table, caption, link_column="points", links=links)]
        if len(self.groups) > 2 and (group_numbers := parse_group_numbers(self.groups)):
            figure = plot_share_trend(self.predicted_shares, group_numbers)
            items.append(self.add_figure("trend", figure, "Shares over the groups in order, with 95% intervals."))
        return items

    def build_check_section(self) -> list[ReportItem]:
        result = self.result
        shares = result.share_table[result.share_table["is_checked"]]
        if shares.empty:
            return []
        share_caption = "Shares as the people who checked perceive them."
        agreement = build_agreement_display(result.agreement)
        confusion = build_confusion_display(result.confusion)
        agreement_caption = (
            "How often the labeller agrees with them on the checked faces, with a 95% interval, and how often two "
            "raters agree. A face on which they tie counts by its votes."
        )
        return [
            self.add_share_table("checked_shares", shares, share_caption, "shares"),
            *map(create_text_item, shares["note"].unique()),
            self.add_table("agreement", agreement, agreement_caption),
            self.add_table("confusion", confusion, "Checked faces, by people's class and the labeller's."),
        ]

    def build_intersection_section(self) -> list[ReportItem]:
        if self.result.intersections.empty:
            return []
        caption = "Shares of each combination of classes."
        return [self.add_share_table("intersections", self.result.intersections, caption)]

    def build_skin_tone_section(self) -> list[ReportItem]:
        if self.result.skin_tone_summary.empty:
            return []
        figure = plot_skin_tones(self.result.skin_tone_summary, self.group_labels)
        caption = "Skin tone: the median, the middle half and the middle 90% of the faces."
        items = [create_text_item(SKIN_TONE_EXPLANATION), self.add_figure("skin_tone", figure, caption)]
        distances = self.result.skin_tone_distances.sort_values("emd", ascending=False).rename(columns={"emd": "EMD"})
        if len(distances):
            caption = "Earth Mover's Distance between the groups' skin tones, in each measure's own unit."
            items.append(self.add_table("skin_tone_distances", distances, caption))
        return items
