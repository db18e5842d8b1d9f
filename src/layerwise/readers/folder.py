"""A folder of files whose subfolders are the classes and whose loose files are unlabelled."""

import os
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from layerwise.errors import InputError, listing
from layerwise.readers.media import NOUNS, SUFFIXES, kind_of_file

_UNLABELLED = ("unsorted", "unlabeled", "unlabelled")
_SPLITS = {"train", "training", "test", "testing", "val", "valid", "validation"}
_CLUTTER = ("__macosx", "thumbs.db", "desktop.ini", "@eadir", "__pycache__")


def read_folder(
    root: Path, kind: str, without: Sequence[Path] = ()
) -> tuple[list[str], list[str | None], list[str]]:
    """The files in order of their paths, the label of each, and notes on what was passed over.

    Only those of one kind are read: for "auto", of the commonest.
    Folders in `without` are read elsewhere, as unlabelled or test data, and are never a class.
    """
    found: list[tuple[str, str | None]] = []
    notes = []
    seen = {root.resolve(), *(folder.resolve() for folder in without)}
    for entry in _entries(root):
        label = entry.name if entry.is_dir() else None
        if label and label.strip().lower() in _UNLABELLED and Path(entry).resolve() not in seen:
            notes.append(f"The folder {label!r} is read as unlabelled, not as a class")
            label = None
        found += [(path, label) for path in _files(entry, seen)]
    kinds = [kind_of_file(path) for path, _ in found]
    if kind not in SUFFIXES:
        # A folder of pictures may keep measurements or a caption beside each.
        counts = Counter(kinds)
        kind = max(
            SUFFIXES, key=lambda name: counts[name] * (1 if name in ("series", "text") else 2)
        )
    paths = [path for (path, _), own in zip(found, kinds, strict=True) if own == kind]
    labels = [label for (_, label), own in zip(found, kinds, strict=True) if own == kind]
    others = Counter(
        Path(path).suffix.lower() or "no extension"
        for (path, _), own in zip(found, kinds, strict=True)
        if own != kind
    )
    if len(classes := set(labels) - {None}) > 1 and {str(c).lower() for c in classes} <= _SPLITS:
        raise InputError(
            f"The folders in {root} look like parts of a data set, not classes: "
            "name the one to read, and give another to --test."
        )
    passed_over = listing(f"{count:,} {suffix}" for suffix, count in others.most_common())
    if not paths:
        raise InputError(
            f"{root} holds no {NOUNS[kind]}"
            + (f", only other files: {passed_over}." if others else ".")
        )
    return paths, labels, notes + [f"Not {NOUNS[kind]}, and not read: {passed_over}"] * bool(others)


def _entries(folder: os.PathLike[str]) -> list[os.DirEntry[str]]:
    entries = (
        e
        for e in os.scandir(folder)
        if not e.name.startswith(".") and e.name.lower() not in _CLUTTER
    )
    return sorted(entries, key=lambda entry: entry.name)


def _files(entry: os.DirEntry[str], seen: set[Path]) -> Iterator[str]:
    if not entry.is_dir():
        yield entry.path
    elif (folder := Path(entry).resolve()) not in seen:  # Links can lead in circles.
        seen.add(folder)
        for inner in _entries(entry):
            yield from _files(inner, seen)
