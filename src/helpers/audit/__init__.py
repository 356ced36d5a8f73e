"""From predictions to prevalences, intervals and tests. It takes no classifier, and `reporting` holds its text."""

from helpers.audit.comparisons import compare_prevalences
from helpers.audit.error_model import PrevalenceEstimate, estimate_prevalence
from helpers.audit.gate import GateDecision, SkewMeasurement, combine_decisions, compute_distance_interval, compute_gate
from helpers.audit.groups import (
    GROUPING_KEYWORDS,
    UNGROUPED,
    SampleSources,
    derive_group_names,
    parse_group_numbers,
    read_requested_classes,
    regroup_samples,
)
from helpers.audit.ppi import (
    MIN_CHECK_COUNT,
    NO_ANSWER,
    UNCHECKED,
    estimate_checked_prevalence,
    estimate_checked_shares,
)
from helpers.audit.prevalence import (
    SHARE_COLUMNS,
    ShareStatus,
    build_share_rows,
    compute_overall_tests,
    count_label_shares,
)
from helpers.audit.results import CHECKED_METHOD, MAX_INTERSECTION_CLASSES, AuditTables, compute_audit
from helpers.audit.selection import Candidates, SelectionTables, compute_selection
from helpers.audit.statistics import (
    ALPHA,
    compute_auc,
    compute_balanced_accuracy,
    compute_binomial_interval,
    compute_sign_p_value,
    compute_sign_test,
)
from helpers.audit.targets import (
    compute_target_shares,
    is_target_table,
    resolve_group_targets,
    validate_target,
)

__all__ = [
    "ALPHA", "CHECKED_METHOD", "GROUPING_KEYWORDS", "MAX_INTERSECTION_CLASSES", "MIN_CHECK_COUNT", "NO_ANSWER",
    "SHARE_COLUMNS", "UNCHECKED", "UNGROUPED", "AuditTables", "Candidates", "GateDecision", "PrevalenceEstimate",
    "SampleSources", "SelectionTables", "ShareStatus", "SkewMeasurement", "build_share_rows", "combine_decisions",
    "compare_prevalences", "compute_auc", "compute_audit", "compute_balanced_accuracy", "compute_binomial_interval",
    "compute_distance_interval", "compute_gate", "compute_overall_tests", "compute_selection", "compute_sign_p_value",
    "compute_sign_test", "compute_target_shares", "count_label_shares", "estimate_checked_prevalence",
    "estimate_checked_shares", "estimate_prevalence", "is_target_table", "parse_group_numbers",
    "derive_group_names",
    "read_requested_classes", "regroup_samples", "resolve_group_targets", "validate_target",
]  # fmt: skip
