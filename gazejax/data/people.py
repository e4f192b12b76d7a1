"""Tells which of a user's subjects may be one person, so that a split never parts them."""

import collections
import re
import unicodedata
from collections.abc import Iterable

import numpy as np
from scipy.sparse import coo_array, csgraph

# Words for when, where or how a picture was taken, or for a copy of it. None says who is in it.
_OCCASION = re.compile(
    r"day|week|session|sess?|visit|run|take|trial|block|part|round|batch|rec|recording|clip|scene"
    r"|cam|camera|webcam|phone|laptop|video|photo|picture|pic|image|img|frame|face|crop|data|raw"
    r"|train|training|test|val|valid|validation|calibration|left|right|front|(no)?glasse?s?"
    r"|(in|out)door|morning|afternoon|evening|night|(mon|tues|wednes|thurs|fri|satur|sun)day"
    r"|copy|of|backup|old|new|final|extra|more|(un)?labell?ed"
)
# Words that come before a person's number.
_TITLE = re.compile(
    r"[^\W\d]|id|no|pp|vp|pt|hc|sub|subj|subject|participant|person|user|patient|control|volunteer"
    r"|(fe)?male"
)
_DATE = re.compile(r"(?<!\d)(?:(?:19|20)\d\d[-_. ]?\d\d[-_. ]?\d\d|\d\d[-_.]\d\d[-_.]\d{4})(?!\d)")


def words(name: str) -> list[str]:
    """Runs of letters and of digits, without case, accents or leading zeros: three in AdaDay01."""
    name = re.sub("[\u0300-\u036f]", "", unicodedata.normalize("NFKD", name))
    name = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name)
    found = re.findall(r"\d+|[^\W\d_]+", name.casefold())
    return [word.lstrip("0") or "0" if word.isdecimal() else word for word in found]


def spelling(name: str) -> str:
    """Equal for names that differ only in case, punctuation, spaces or leading zeros."""
    return re.sub(r"(?<!\d) | (?!\d)", "", " ".join(words(name))) or name


def personal_words(name: str) -> list[str]:
    """The words that may say who this is: "Ada session 2 (1)" leaves "ada", and "day1" nothing."""
    kept, after_occasion = [], False
    for word in words(_DATE.sub(" ", re.sub(r"\(\d+\)", " ", name))):
        is_occasion = bool(_OCCASION.fullmatch(word) or _OCCASION.fullmatch(word.removesuffix("s")))
        if not (is_occasion or (after_occasion and word.isdecimal())):
            kept.append(word)
        after_occasion = is_occasion
    return kept


def _name_marks(names: list[str]) -> list[set[str]]:
    """For each name, what another name of the same person would share with it."""
    personal = [personal_words(name) for name in names]
    # What every name has, such as a year or a study's name, tells no one apart.
    common = set.intersection(*map(set, personal))
    marks = []
    for own in personal:
        telling = [word for word in own if word not in common]
        proper = {w for w in telling if not (w.isdecimal() or _TITLE.fullmatch(w))}
        # A name that starts as p07 or 0007 does is known by that, whatever follows.
        number = re.match(r"(?:(\D+) )?(\d+)", " ".join(telling))
        is_year = number and proper and re.fullmatch(r"(19|20)\d\d", number[0])
        if number and not is_year and (not number[1] or _TITLE.fullmatch(number[1])):
            proper.add(number[0])
        marks.append(proper or {telling[0] if telling else ""})
    # "ada" has nothing but what all share, beside "ada_1" and "ada_kitchen".
    return [{""}] * len(names) if common and {""} in marks else marks


def together(subjects: np.ndarray, fingerprints: np.ndarray, by_name: bool) -> list[list[str]]:
    """Groups of subjects who share a picture, or, `by_name`, a telling part of their names.

    Two people who are wrongly taken for one cost nothing but being tested in the same fold.
    """
    unique, subject_of_row = np.unique(subjects, return_inverse=True)
    names = unique.tolist()
    marked: list[Iterable[tuple[object, int]]] = [
        ((mark, who) for mark, who in zip(column, subject_of_row.tolist(), strict=True) if mark)
        for column in fingerprints.T.tolist()
    ]
    if by_name:
        marked.append((mark, who) for who, own in enumerate(_name_marks(names)) for mark in own)
    first: dict[object, int] = {}
    links = {(who, first.setdefault(mark, who)) for pairs in marked for mark, who in pairs}
    ends = np.array(list(links), int).reshape(-1, 2).T
    graph = coo_array((np.ones(len(links)), tuple(ends)), shape=(len(names),) * 2)
    groups = collections.defaultdict(list)
    for name, group in zip(names, csgraph.connected_components(graph, False)[1], strict=True):
        groups[group].append(name)
    return [group for group in groups.values() if len(group) > 1]
