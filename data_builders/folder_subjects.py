"""Who is in each of a user's pictures, from the folders' names and the table's subject cells."""

import collections
import difflib
import posixpath
import re

from gazejax.data import people
from gazejax.errors import GazeError

ONLY_SUBJECT = "everyone"
_SAY_WHO = (
    "Give --subject_level=N, where the people's folders are N deep in the source, or a "
    "--subject_pattern, or a subject column in labels.csv."
)


def assign(
    names: list[str], stated: dict[str, str], level: int | None = None, pattern: str | None = None
) -> dict[str, str]:
    """Each picture's subject: the one that the table states, or else the one in its path.

    A picture that could show any of several people, test subjects included, gets "".
    """
    unstated = [name for name in names if name not in stated]
    if level is not None and pattern is not None:
        raise GazeError("Give only one of --subject_level and --subject_pattern.")
    if pattern is not None:
        folders = _by_pattern(names, pattern)
    elif level is not None:
        folders = _by_level(names, level)
    else:
        folders = _person_folders(names, check=bool(unstated))
    spelled: dict[str, str] = {"": ""}
    for subject, _ in collections.Counter(sorted(stated.values())).most_common():
        spelled.setdefault(people.spelling(subject), subject)
    for subject in sorted(set(folders.values())):
        spelled.setdefault(people.spelling(subject), subject)
    subjects = {name: spelled[people.spelling(subject)] for name, subject in stated.items()}
    stated_in: dict[str, collections.Counter[str]] = collections.defaultdict(collections.Counter)
    for name in subjects.keys() & folders.keys():
        stated_in[folders[name]][subjects[name]] += 1
    for name in unstated:
        candidates = list(stated_in[folders[name]]) or [spelled[people.spelling(folders[name])]]
        subjects[name] = candidates[0] if len(candidates) == 1 else ""
    if not (level or pattern):
        _check_stray_cells(subjects, stated_in)
    return subjects


def _by_pattern(names: list[str], pattern: str) -> dict[str, str]:
    """What a regular expression's first group, or else all of it, matches in each path."""
    try:
        search = re.compile(pattern, re.IGNORECASE).search
    except re.error as error:
        raise GazeError(f"--subject_pattern is not a regular expression: {error}.") from error
    matches = {name: search(name) for name in names}
    found = {name: (m[min(m.re.groups, 1)] or "") if m else "" for name, m in matches.items()}
    if not any(found.values()):
        raise GazeError(f"--subject_pattern matches no path, such as {names[0]}.")
    return found


def _by_level(names: list[str], level: int) -> dict[str, str]:
    folders = {name: "".join(name.split("/")[:-1][level - 1 : level]) for name in names}
    if level < 1 or not any(folders.values()):
        raise GazeError(f"--subject_level is {level}, but no picture lies that many folders deep.")
    return folders


def _person_folders(names: list[str], check: bool) -> dict[str, str]:
    """The first folder of each path that is neither around them all, nor an occasion's."""
    paths = {posixpath.dirname(name) for name in names}
    wrapper = [part for part in posixpath.commonpath(list(paths)).split("/") if part]
    personal = {
        path: [part for part in path.split("/")[len(wrapper) :] if people.personal_words(part)]
        for path in paths
    }
    above = collections.defaultdict(set)
    for parts in personal.values():
        for inner in parts[1:]:
            above[tuple(people.personal_words(inner))].add((parts[0], inner))
    for pairs in above.values() if check else ():
        if len({tuple(people.personal_words(outer)) for outer, _ in pairs}) > 1:
            examples = " and ".join("/".join(pair) for pair in sorted(pairs)[:2])
            raise GazeError(f"In {examples}, either folder could be the person's. {_SAY_WHO}")
    lone = "" if any(personal.values()) else wrapper[-1] if wrapper else ONLY_SUBJECT
    return {name: next(iter(personal[posixpath.dirname(name)]), lone) for name in names}


def _check_stray_cells(
    subjects: dict[str, str], stated_in: dict[str, collections.Counter[str]]
) -> None:
    """Refuses a subject that one or two cells name, where all else says that it is a slip."""
    totals = collections.Counter(subjects.values())
    for folder, counts in stated_in.items():
        usual = [subject for subject, count in counts.most_common() if count >= 3]
        for rare in (subject for subject, count in counts.items() if count <= 2):
            # Numbers tell people apart, however alike they look.
            alike = [s for s in usual if re.sub(r"\d", "", s) != re.sub(r"\d", "", rare)]
            meant = difflib.get_close_matches(rare, alike, 1) if totals[rare] <= 2 else []
            if people.spelling(folder) in map(people.spelling, counts.keys() - {rare}):
                meant = [folder]
            elif len(usual) == 1 and counts[usual[0]] >= 0.8 * counts.total():
                meant = usual
            if meant:
                picture = min(name for name, subject in subjects.items() if subject == rare)
                raise GazeError(
                    f"The table gives {counts[rare]} picture(s) the subject {rare!r}, among those "
                    f"of {meant[0]!r}; see {picture}. Correct the cell, or move that person's "
                    "pictures to a folder of their own."
                )
