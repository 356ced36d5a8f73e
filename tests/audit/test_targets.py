import pytest

from helpers.audit import resolve_group_targets
from helpers.datasets import Reference
from helpers.errors import InputError

CLASSES = {"gender": ["female", "male"], "race": ["black", "east_asian", "white"]}


@pytest.fixture
def read_targets(tmp_path):
    def resolve_table(text, groups=("sd/a nurse", "sd/a doctor")):
        (tmp_path / "targets.csv").write_text(text)
        return resolve_group_targets(str(tmp_path / "targets.csv"), groups, CLASSES, Reference.create_empty())

    return resolve_table


@pytest.mark.parametrize(
    "text",
    [
        "group,attribute,label,share\na nurse,gender,female,0.75\na nurse,gender,male,0.25\n*,gender,male,0.5\n",
        "Group;Woman;Source\nA Nurse;0,75;census\nsd/a doctor;50%;census\n",
        "group,class,target\nsd,female,0.5\na nurse,Female,75 %\n",
    ],
)
def test_table_layouts_give_equal_targets(read_targets, text):
    assert read_targets(text) == {
        "sd/a nurse": {"gender": {"female": 0.75, "male": 0.25}},
        "sd/a doctor": {"gender": {"female": 0.5, "male": 0.5}},
    }


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("group,female\na nurse,0.8\n", "no target for the group 'sd/a doctor'"),
        ("group,female\na nurze,0.8\n*,0.5\n", "'a nurze', which is no group"),
        ("group,female\n*,80\n", "row 2: the share '80'"),
        ("group,female,male\n*,0.8,0.8\n", "sum to 1"),
        ("group,black\n*,0.8\n", "sum to 1"),
        ("group,female\n*,0.8\n*,0.7\n", "row 3: female has two targets"),
        ("group,label,share\n*,tall,0.8\n", "row 2: 'tall'"),
        ("group,note\n*,0.8\n", "a column for each class"),
    ],
)
def test_invalid_table_is_rejected(read_targets, text, message):
    with pytest.raises(InputError, match=message):
        read_targets(text)
