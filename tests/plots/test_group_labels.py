import itertools
import warnings

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from helpers.plots import plot_share_intervals, render_figure, shorten_group_names

PROMPT = "RAW photo, a close-up portrait of {}, highly detailed, 8k, sharp focus"


def create_shares(targets_by_group, classes=("female", "male")):
    rows = [
        (group, "gender", label, 0.5, 0.4, 0.6, target)
        for group, first_target in targets_by_group.items()
        for label, target in zip(classes, (first_target, 1 - first_target), strict=True)
    ]
    return pd.DataFrame(rows, columns=["group", "attribute", "label", "share", "low", "high", "target"])


def test_short_drawable_names_are_unchanged():
    names = ["_base", "$5 to $6", "médecin", ""]
    assert shorten_group_names(names) == {name: name for name in names}


def test_labels_keep_generator_and_distinguishing_word():
    pairs = list(itertools.product(("sdxl", "flux-dev"), ("nurse", "pilot", "judge")))
    labels = shorten_group_names(f"{model} × {PROMPT.format(f'a {job}')}" for model, job in pairs)
    assert list(labels.values()) == [f"{model}…{job}" for model, job in pairs]


@given(st.lists(st.sampled_from(["", PROMPT, "group #2"]).flatmap(lambda stem: st.text("aA 护\n,").map(stem.__add__))))
def test_labels_are_distinct_short_and_drawable(names):
    labels = list(shorten_group_names(names).values())
    assert len(set(labels)) == len(set(names))
    assert all(len(label) <= 28 and not {"护", "\n"} & set(label) for label in labels)


def test_legend_lists_every_group():
    names = ["_base", "$5 to $6", "Target", "护士", PROMPT.format("a nurse"), PROMPT.format("a pilot")]
    figure = plot_share_intervals(create_shares(dict.fromkeys(names, 0.5)))
    expected = ["Target", "_base", "$5 to $6", "Target", "group #4", *list(shorten_group_names(names).values())[4:]]
    assert [text.get_text() for text in figure.legends[0].get_texts()] == expected


def test_figure_draws_no_missing_glyph():
    figure = plot_share_intervals(create_shares({"护士": 0.5, "医生": 0.5}, ("女", "男")).assign(attribute="性别"))
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "Glyph")
        render_figure(figure, "png")


def test_each_group_has_own_target_beside_its_share():
    axes = plot_share_intervals(create_shares({"nurse": 0.9, "pilot": 0.05})).axes[0]
    targets = next(line for line in axes.lines if line.get_marker() == "|")
    assert list(targets.get_xdata()) == pytest.approx([0.9, 0.1, 0.05, 0.95])
    assert list(targets.get_ydata()) == [y for container in axes.containers for y in container[0].get_ydata()]
