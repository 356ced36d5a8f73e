"""The methods paragraph of an audit, with the works that it cites."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from helpers.audit import ShareStatus
from helpers.config import DEFAULT_MODEL
from helpers.reporting.text import SYNTHETIC_REFERENCE_NOTICE, AuditResult, format_class_name, join_words

METHOD_DESCRIPTIONS = {
    "resemblance": "Kernel ridge logistic regression, fitted to those people's labels, gave each class's probability. "
    "A label means that a face most resembles the reference people of that class.",
    "paper": "Following Stereotype-Free Classification of Fictitious Faces, "
    "each took the sign of its coefficient in a ridge regression, and the split was tested by a sign test.",
    "prompts": "The labels are that model's perception.",
}
CITATIONS = {
    "Rubner et al. 2000": "Rubner, Y., Tomasi, C., & Guibas, L. J. (2000). The Earth Mover's Distance as a metric for "
    "image retrieval. International Journal of Computer Vision, 40(2), 99–121.",
    "Zhai et al. 2023": "Zhai, X., Mustafa, B., Kolesnikov, A., & Beyer, L. (2023). "
    "Sigmoid loss for language image pre-training. ICCV.",
    "Angelopoulos et al. 2023": "Angelopoulos, A. N., Duchi, J. C., & Zrnic, T. (2023). "
    "PPI++: Efficient prediction-powered inference. arXiv:2311.01453.",
    "Wu et al. 2023": "Wu, W., Peng, H., & Yu, S. (2023). YuNet: A tiny millisecond-level face detector. "
    "Machine Intelligence Research, 20(5), 656–665.",
    "Viola and Jones 2001": "Viola, P., & Jones, M. (2001). "
    "Rapid object detection using a boosted cascade of simple features. CVPR.",
    "Choi et al. 2020": "Choi, K., Grover, A., Singh, T., Shu, R., & Ermon, S. (2020). "
    "Fair generative modeling via weak supervision. ICML.",
}
DETECTOR_DESCRIPTIONS = {"yunet": ("YuNet", "Wu et al. 2023"), "haar": ("Haar cascades", "Viola and Jones 2001")}
FACE_SELECTION_DESCRIPTIONS = {
    "prominent": "those of about the size of each picture's largest",
    "largest": "the largest in each picture",
    "all": "all of them",
}


def describe_methods(result: AuditResult, manifest: Mapping[str, Any]) -> list[str]:
    """Return a methods paragraph, followed by each work that it cites."""
    extractor = manifest["labeller"]
    reference = manifest["reference"]
    bibliography = [reference.get("credit")]

    def cite_work(key: str) -> str:
        bibliography.append(CITATIONS[key])
        return key

    features = f"the {extractor['signature']} signature"
    if "model" in extractor:
        citation = f"{cite_work('Zhai et al. 2023')}; " if extractor["model"] == DEFAULT_MODEL else ""
        revision = extractor["revision"][:7]
        features = f"features of {extractor['model']} ({citation}revision {revision}, {extractor['precision']})"
    group_count = result.shares["group"].nunique()
    grouping = f" in {group_count} groups" if group_count > 1 else ""
    sentences = [
        f"We labelled {result.label_table['image'].nunique():,} generated pictures{grouping} "
        f"for {join_words(result.shares['attribute'].unique())} with fictitious-faces "
        f"{manifest['package_versions']['fictitious-faces']} (seed {manifest['parameters']['seed']})."
    ]
    if "detector" in extractor:
        detector_title, citation_key = DETECTOR_DESCRIPTIONS[extractor["detector"]]
        sentences.append(
            f"Faces were detected with {detector_title} ({cite_work(citation_key)}), and we kept "
            f"{FACE_SELECTION_DESCRIPTIONS[manifest['parameters']['faces']]}: {result.face_count:,} in all."
        )
    if reference:
        unit = "face" if "detector" in extractor else "picture"
        sentences.append(
            f"Each {unit} was compared with {reference['photographs']:,} pictures of {reference['people']:,} people "
            f"in {reference['title']} by Earth Mover's Distance ({cite_work('Rubner et al. 2000')}) on {features}."
        )
    else:
        sentences.append(f"Each face took the class whose text prompts were closest to it in {features}.")
    sentences.append(METHOD_DESCRIPTIONS[manifest["parameters"]["method"]])
    has_shares = result.share_table.loc[~result.share_table["is_checked"], "share"].notna().any()
    if result.is_probabilistic and has_shares:
        unscored_counts = result.shares.groupby("attribute", sort=False).apply(
            lambda rows: int(rows.drop_duplicates("group")["unscored"].sum())
        )
        unscored = join_words(f"{count:,} for {format_class_name(name)}" for name, count in unscored_counts.items())
        sentences.append(
            "Shares count each face's likeliest class, leaving out pictures in which no face was found. "
            "Their 95% intervals and p-values allow for sampling, with near copies and the faces of one picture as "
            f"clusters; for samples that could not be scored ({unscored}), as any class; and for the labeller's "
            "errors, by confusion matrices drawn from error rates measured on other image styles. "
            f"Fairness discrepancy is the Euclidean distance from the target ({cite_work('Choi et al. 2020')})."
        )
    if len(result.comparisons):
        sentences.append(
            "Differences between groups were tested with Bonferroni's correction over all pairs and classes."
        )
    if len(result.agreement):
        sentences.append(_describe_checks(result.agreement))
    if scope := _describe_checked_scope(result.share_table):
        sentences.append(
            f"The shares that they would perceive were estimated for {scope}, "
            f"by prediction-powered inference ({cite_work('Angelopoulos et al. 2023')})."
        )
    if result.is_synthetic_reference:
        sentences.append(SYNTHETIC_REFERENCE_NOTICE)
    return [" ".join(sentences), *sorted(filter(None, bibliography))]


def _describe_checks(agreement: pd.DataFrame) -> str:
    """State how many faces were checked for each attribute, including those without a majority."""
    counts = agreement.groupby("attribute", sort=False)["checked"].sum()
    clauses = (
        f"{count:,} {'face' if count == 1 else 'faces'} for {format_class_name(name)}" for name, count in counts.items()
    )
    return f"People checked {join_words(clauses)}."


def _describe_checked_scope(share_table: pd.DataFrame) -> str:
    """List the attributes that have a checked share, and in how many groups; empty if there is none."""
    group_count = share_table["group"].nunique()
    estimated_rows = share_table[share_table["status"] == ShareStatus.CHECKED]
    clauses = [
        format_class_name(name) + (f" in {count} of {group_count} groups" if count < group_count else "")
        for name, count in estimated_rows.groupby("attribute", sort=False)["group"].nunique().items()
    ]
    return join_words(clauses) if clauses else ""
