"""What the paths in a folder of images mean: IDs, splits, classes and groups. Each function adds to `notes`."""

import os
import re
import unicodedata
from collections.abc import Collection
from pathlib import Path, PurePosixPath
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from qnbmf.datamodules.image_formats import SUFFIXES
from qnbmf.datamodules.wording import counted, listed, natural, writable
from qnbmf.errors import InputError
from qnbmf.progress import activity
from qnbmf.schema import Schema

Folders: TypeAlias = list[tuple[str, ...]]  # For each image, the folders that lead to it.

_HIDDEN = (".", "__MACOSX", "@eaDir")
_SPLIT_WORD = re.compile(r"(?P<train>train(?:ing)?)|(?P<val>val(?:idation|id)?)|(?P<test>test(?:ing)?)")
_FILLER = re.compile(r"sets?|data|split|images?|imgs?|photos?|[\W\d_]")


def find_images(root: Path, notes: list[str]) -> list[Path]:
    """Return the images under `root`, relative to it."""
    if not root.is_dir():
        raise InputError(f"There is no folder {root}.")
    files, hidden = [], []
    with activity(f"Listing {root}"):
        for folder, folders, names in os.walk(root, onerror=_raise, followlinks=True):
            inside, above = Path(folder).relative_to(root), {path.resolve() for path in Path(folder, "_").parents}
            hidden += [inside / name for name in folders if name.startswith(_HIDDEN)]
            folders[:] = [n for n in folders if not n.startswith(_HIDDEN) and Path(folder, n).resolve() not in above]
            files += [inside / name for name in names if not name.startswith("._")]  # macOS's side files.
        files.sort(key=lambda file: natural(file.as_posix()))
    unseen = [file for file in files if file.name.startswith(".") and file.suffix.lower() in SUFFIXES]
    files = [file for file in files if not file.name.startswith(".")]
    others = [file for file in files if file.suffix.lower() not in SUFFIXES]
    if len(others) == len(files):
        found = f", only {listed(others)}" if others else ""
        raise InputError(f"{root} holds no images{found}. Images end in {' '.join(sorted(SUFFIXES))}.")
    if hidden:
        notes.append(f"Skipped {counted(len(hidden), 'hidden folder')}: {listed(sorted(hidden))}.")
    if others:
        notes.append(f"Skipped {counted(len(others), 'file')} of no known image format: {listed(others)}.")
    if unseen:
        notes.append(f"Skipped {counted(len(unseen), 'hidden image')}: {listed(unseen)}.")
    return [file for file in files if file.suffix.lower() in SUFFIXES]


def ids_of(files: list[Path], notes: list[str]) -> list[str]:
    """Return each path as text that any page or CSV file can hold."""
    ids = [writable(file.as_posix()) for file in files]
    if escaped := [name for name, file in zip(ids, files, strict=True) if name != file.as_posix()]:
        notes.append(f"Wrote bytes that are not UTF-8 as \\x.. in {counted(len(escaped), 'name')}: {listed(escaped)}.")
    return ids


def splits_and_classes(
    ids: list[str], groups: NDArray[Any] | None, trained: Schema | None, notes: list[str]
) -> tuple[list[str], list[str] | None]:
    """Return each image's split, "train", "val" or "test", and the name of its class if folders name classes."""
    own_splits, folders = _own_splits(ids, trained, notes)
    splits = own_splits or ["train"] * len(ids)
    if groups is not None:
        _check_groups_are_whole(ids, groups, splits)
    if not any(folders) or (trained and not trained.class_names):
        return splits, None
    folders = _from_the_class_on(ids, folders, notes)
    if not own_splits and not trained:
        _check_subfolders_differ(folders, groups)
    return splits, _matched_classes([parts[0] for parts in folders], splits, trained, notes)


def _own_splits(ids: list[str], trained: Schema | None, notes: list[str]) -> tuple[list[str] | None, Folders]:
    """Return each image's split if folders name splits, and its folders without those."""
    folders = [PurePosixPath(name).parts[:-1] for name in ids]
    for depth in range(max(map(len, folders))):
        level = [parts[depth] if len(parts) > depth else "" for parts in folders]
        named = _named_splits(set(level) - set(trained.class_names if trained else ()))
        kinds = set(named.values())
        outside = [name for name, folder in zip(ids, level, strict=True) if folder not in named]
        if "train" in kinds and not outside:
            homes = sorted({"/".join(parts[: depth + 1]) for parts in folders})
            notes.append(f"Took {counted(len(homes), 'folder')} as the data's own splits: {listed(homes)}.")
            rest = [(*parts[:depth], *_without_repeat(parts[depth:])) for parts in folders]
            return [named[folder] for folder in level], rest
        if len(kinds) > 1 and not outside:
            raise InputError(f"The splits {listed(sorted(named))} have no train folder. Add it, or name one of them.")
        # Alone among other folders and with no classes in it, "train" is a class, as beside "bus" and "car".
        holds_classes = not depth and any(named.get(parts[0]) == "train" for parts in folders if len(parts) > 1)
        if len(kinds) > 1 or holds_classes:
            raise InputError(
                f"{outside[0]} lies outside train, val and test. Move it into one. If {listed(sorted(named))} names "
                "a class, rename it."
            )
    return None, folders


def _named_splits(names: Collection[str]) -> dict[str, str]:
    """Return the split that each name means, if any: "Test", "training_set", or "seg_train" beside "seg_test"."""
    found = {}
    for name in names:
        if word := _SPLIT_WORD.search(lower := name.lower()):
            found[name] = str(word.lastgroup), _FILLER.sub("", lower[: word.start()] + lower[word.end() :])
    return {
        name: split
        for name, (split, rest) in found.items()
        if not rest or any(rest == other_rest and split != other for other, other_rest in found.values())
    }


def _without_repeat(parts: tuple[str, ...]) -> tuple[str, ...]:
    """Drop the first folder, and the second if unpacking has repeated it, as in train/train."""
    return parts[2:] if parts[1:2] == parts[:1] and len(parts) > 2 else parts[1:]


def _from_the_class_on(ids: list[str], folders: Folders, notes: list[str]) -> Folders:
    """Return `folders` without the outer ones that hold all the images, so that each begins with a class."""
    while all(len(parts) > 1 for parts in folders) and len({parts[0] for parts in folders}) == 1:
        notes.append(f"Looked for classes inside {listed(folders[0][:1])}, which holds all the images.")
        folders = [parts[1:] for parts in folders]
    if loose := [name for name, parts in zip(ids, folders, strict=True) if not parts]:
        raise InputError(
            f"There is a folder for each class, and {counted(len(loose), 'image')} in none: {listed(loose)}. "
            "Move each into its class's folder, or away."
        )
    return folders


def _matched_classes(found: list[str], splits: list[str], trained: Schema | None, notes: list[str]) -> list[str]:
    """Return the classes as training spells them. train/Cat and test/cat are one; train/A and train/a are two."""
    in_training = {name for name, split in zip(found, splits, strict=True) if split == "train"}
    known = set(trained.class_names) if trained else in_training
    spelt = {_folded(name): name for name in sorted(known)}
    renamed = {name: spelt.get(_folded(name)) for name in sorted(set(found) - known)}
    if unknown := [name for name, match in renamed.items() if match is None]:
        raise InputError(f"It has the class {listed(unknown)}, and training has only {listed(sorted(known))}.")
    notes += [f"Took the folder {listed([name])} as the class {listed([match])}." for name, match in renamed.items()]
    return [renamed.get(name) or name for name in found]


def _folded(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()


def _check_subfolders_differ(folders: Folders, groups: NDArray[Any] | None) -> None:
    """Refuse classes that hold the same subfolders, or some of them: splits under other names look like that."""
    members: dict[str, Folders] = {}
    for parts in folders:
        members.setdefault(parts[0], []).append(parts)
    inner = [_subfolders(own) for own in members.values()]
    most = max(inner, key=len)
    if len(inner) < 2 or len(most) < 2 or not all(names and names.keys() <= most.keys() for names in inner):
        return
    if groups is not None and all(any(group in name for name in most.values()) for group in set(groups)):
        return  # As in happy/person1 and sad/person1.
    raise InputError(
        f"The folders {listed(sorted(members))} hold the same subfolders, {listed(sorted(most.values()))}, so it is "
        "not clear which name the classes. Rename the folders of splits to train, val and test. If the outer ones "
        "are the classes and there are no splits, move them into one folder called train."
    )


def _subfolders(folders: Folders) -> dict[str, str]:
    """Return the names, under their folded form, of the first level inside one class that has several, or the last."""
    names: dict[str, str] = {}
    for depth in range(1, max(map(len, folders))):
        names = {_folded(parts[depth]): parts[depth] for parts in folders if len(parts) > depth}
        if len(names) > 1:
            break
    return names


def groups_of(ids: list[str], expression: str) -> NDArray[Any]:
    """Return what the regular `expression` finds in each ID."""
    try:
        pattern = re.compile(expression)
    except re.error as error:
        raise InputError(f"The group {expression!r} is not a regular expression: {error}.") from error
    groups = []
    for name in ids:
        if not (match := pattern.search(name)):
            raise InputError(f"The group {expression!r} finds nothing in {name}.")
        groups.append(match[min(1, pattern.groups)] or "")
    return np.array(groups)


def _check_groups_are_whole(ids: list[str], groups: NDArray[Any], splits: list[str]) -> None:
    homes: dict[str, str] = {}
    for name, group, split in zip(ids, groups, splits, strict=True):
        if homes.setdefault(group, split) != split:
            raise InputError(f'The group "{group}" lies in two splits. Move {name} to the rest of it.')


def _raise(error: OSError) -> None:
    raise InputError(f"{error.filename} cannot be listed: {error.strerror}.") from error
