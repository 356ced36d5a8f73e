"""Short, distinct labels for groups whose names are long prompts, or that the figures' font cannot draw."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence, Set

from helpers.plots.style import is_drawable

MAX_LABEL_LENGTH = 28
WORD_PATTERN = re.compile(r"[^\W_](?:[^\W_]|[.'-](?=[^\W_])){0,19}")
STOP_WORDS = frozenset({"a", "an", "and", "as", "at", "by", "for", "in", "is", "of", "on", "the", "to", "with"})


def shorten_group_names(groups: Iterable[str]) -> dict[str, str]:
    """Give each group a distinct label of at most 28 characters that the figures' font can draw.

    A short, drawable name is its own label. Any other keeps the words that distinguish it from the other names, and
    gets its number among `groups` if those do not suffice.

    Parameters
    ----------
    groups : iterable of str
        All of an audit's groups, since each label depends on the others. Repeats are ignored.

    Returns
    -------
    dict of str to str
        The label of each name, in order.

    Examples
    --------
    >>> names = [f"a studio portrait of a {job}, 8k, sharp focus" for job in ("nurse", "pilot")]
    >>> list(shorten_group_names([*names, "护士"]).values())
    ['nurse', 'pilot', 'group #3']
    """
    names = list(dict.fromkeys(groups))
    labels = {name: name for name in names if _is_valid_label(name)}
    texts = {name: "".join(letter if is_drawable(letter) else " " for letter in name) for name in names}
    word_sets = [{word.casefold() for word in WORD_PATTERN.findall(text)} for text in texts.values()]
    summaries = {name: _summarize_text(texts[name], word_sets) for name in names if name not in labels}
    label_counts = Counter([*labels.values(), *summaries.values()])
    for number, name in enumerate(names, 1):
        if name in labels:
            continue
        label = summaries[name]
        if not label or label_counts[label] > 1 or not is_drawable("".join(name.split())):
            stem = label or "group"
            suffix = number
            while (label := f"{stem[: MAX_LABEL_LENGTH - 2 - len(str(suffix))]} #{suffix}") in label_counts:
                suffix += len(names)
            label_counts[label] += 1
        labels[name] = label
    return {name: labels[name] for name in names}


def _is_valid_label(name: str) -> bool:
    return len(name) <= MAX_LABEL_LENGTH and name == " ".join(name.split()) and is_drawable(name)


def _summarize_text(text: str, word_sets: Sequence[Set[str]]) -> str:
    """Select the words that exclude the most other names, and then further words that most names lack."""
    matches: dict[str, re.Match[str]] = {}
    for match in WORD_PATTERN.finditer(text):
        matches.setdefault(match[0].casefold(), match)
    selected: list[re.Match[str]] = []
    rivals = [words for words in word_sets if words != matches.keys()]
    candidates = sorted(matches, key=lambda word: word in STOP_WORDS)
    while rivals and candidates:
        # A stop word is the last resort, even if it is the rarest.
        useful_words = [word for word in candidates if not all(word in words for words in rivals)]
        if not useful_words:
            break
        word = min(useful_words, key=lambda word: (word in STOP_WORDS, sum(word in words for words in rivals)))
        candidates.remove(word)
        if len(_join_matches([*selected, matches[word]])) <= MAX_LABEL_LENGTH:
            selected.append(matches[word])
            rivals = [words for words in rivals if word in words]
    counts = {word: sum(word in words for words in word_sets) for word in candidates if word not in STOP_WORDS}
    informative_words = [word for word, count in counts.items() if 2 * count <= len(word_sets)]
    for word in sorted(informative_words, key=counts.__getitem__) if selected and not rivals else counts:
        if len(_join_matches([*selected, matches[word]])) > MAX_LABEL_LENGTH:
            break
        selected.append(matches[word])
    return _join_matches(selected)


def _join_matches(matches: Sequence[re.Match[str]]) -> str:
    """Join words in their original order, with an ellipsis wherever others are omitted between them."""
    label = ""
    end = 0
    for match in sorted(matches, key=lambda match: match.start()):
        if label:
            gap = re.sub(r"\s+", " ", match.string[end : match.start()])
            label += "…" if len(gap) > 3 or WORD_PATTERN.search(gap) else gap
        label += match[0]
        end = match.end()
    return label
