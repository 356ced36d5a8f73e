"""Figures in one style. Each function takes arrays or tables and returns a Matplotlib figure."""

from helpers.plots.audit import plot_share_intervals, plot_share_trend, plot_skin_tones
from helpers.plots.evaluation import plot_lambda_sweep, plot_method_intervals, plot_prevalence_recovery, plot_sweep
from helpers.plots.group_labels import shorten_group_names
from helpers.plots.images import plot_contributors, plot_edits, plot_image_grid, plot_labelled_images
from helpers.plots.paper import (
    plot_adversarial_training,
    plot_classification_process,
    plot_coefficient_path,
    plot_cross_validation,
    plot_distance_matrix,
    plot_roc_curves,
    plot_transport_plan,
)
from helpers.plots.style import render_figure

__all__ = [
    "plot_adversarial_training", "plot_classification_process", "plot_coefficient_path", "plot_contributors",
    "plot_cross_validation", "plot_distance_matrix", "plot_edits", "plot_image_grid", "plot_labelled_images",
    "plot_lambda_sweep", "plot_method_intervals", "plot_prevalence_recovery", "plot_roc_curves", "plot_share_intervals",
    "plot_share_trend", "plot_skin_tones", "plot_sweep", "plot_transport_plan", "render_figure",
    "shorten_group_names",
]  # fmt: skip
