"""The `label` command: from sample paths to a published output directory."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from helpers.audit import SampleSources, is_target_table, regroup_samples, resolve_group_targets
from helpers.datasets import Reference, list_rating_files, open_reference
from helpers.errors import InputError
from helpers.io import SampleSet, hash_file
from helpers.reporting import AuditResult, build_audit_files
from helpers.runs.auditor import Auditor, Grouping
from helpers.runs.output_directory import (
    MANIFEST_FILENAME,
    REPORT_FILENAME,
    OutputDirectory,
    attach_manifest,
    build_manifest,
)
from helpers.runs.selection_job import record_sample_paths

MAIN_OUTPUTS = (
    MANIFEST_FILENAME, REPORT_FILENAME, "figures/contact_sheet.png", "tables/labels.csv", "tables/shares.csv",
    "tables/intersections.csv",
)  # fmt: skip


def run_label_job(
    output_directory: OutputDirectory,
    reference: str,
    paths: Sequence[str],
    *,
    by: str | None,
    by_column: Sequence[str],
    checked: Sequence[str],
    show_reference: bool,
    **options: Any,
) -> AuditResult:
    """Audit the samples, and publish the report, tables and manifest.

    Parameters
    ----------
    output_directory : OutputDirectory
    reference : str
        The reference's name or path.
    paths : sequence of str
        The samples. Each path is a group.
    by, by_column, checked, **options
        As for `Auditor`.
    show_reference : bool
        Include reference images in the report.

    Returns
    -------
    AuditResult
    """
    auditor = Auditor(reference, by=by, by_column=by_column, checked=checked, progress=True, **options)
    target = auditor.options.target
    grouping = Grouping.from_options(by, by_column)
    samples, groups = SampleSources(auditor.options).gather_samples(paths)
    # The groups, targets and checks are validated before the slow feature extraction.
    group_names = list(dict.fromkeys((regroup_samples(samples, groups, *grouping) if by else groups).values()))
    with output_directory.acquire_lock():
        output_directory.check_writable(MAIN_OUTPUTS)
        resolve_group_targets(target, group_names, auditor.pipeline.classes, auditor.pipeline.training_set.reference)
        if checked:
            auditor.read_checks(samples)
        auditor.add_samples(samples, groups)
        result = auditor.compute()
        if not result.face_count:
            raise InputError(" ".join(["No face was found in any sample.", *result.notes]))
        training_reference = auditor.pipeline.training_set.reference
        sources = {
            "reference": reference if training_reference else None,
            "samples": paths[0] if len(paths) == 1 else list(paths),
            "by": by,
            "by_column": list(by_column),
            "checked": list(checked),
        }
        input_hashes = {
            "reference": training_reference.content_hash if training_reference else "",
            "samples": samples.content_hash,
            "images": SampleSet(samples.pictures).content_hash,  # Unchanged by other files, such as this output.
            "checked": " ".join(map(hash_file, list_rating_files(checked))),
            "by": hash_file(Path(grouping.by)) if grouping.is_table else "",
            "target": hash_file(Path(str(target)).expanduser()) if is_target_table(target) else "",
        }
        manifest = build_manifest(
            "label",
            sources | auditor.options.model_dump(),
            {name: content_hash for name, content_hash in input_hashes.items() if content_hash},
            labeller=auditor.pipeline.extractor.metadata,
            reference=_summarize_reference(training_reference) if training_reference else {},
            classes=auditor.pipeline.classes,
            calibrations=result.calibrations,
            verdict=result.verdict,
            notes=result.notes,
            skipped=samples.skipped,
        )
        # The training reference may have bundled features and no pixels.
        display_reference = open_reference(reference, "no_profiles") if show_reference and training_reference else None
        files = build_audit_files(result, samples.pictures, manifest, display_reference)
        output_directory.publish_files(attach_manifest(files, manifest))
        record_sample_paths(input_hashes["samples"], paths)
    return result


def _summarize_reference(reference: Reference) -> dict[str, Any]:
    return {
        "title": reference.title,
        "photographs": len(reference),
        "people": len(set(reference.people)),
        "credit": reference.credit,
        "stand_ins": reference.is_synthetic,
    }
