"""A table with a row for each sample and a column for each feature."""

import heapq
import re
from collections import Counter
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from qnbmf.datamodules import limits
from qnbmf.datamodules.samples import NewCategories
from qnbmf.datamodules.table.columns import Frame
from qnbmf.datamodules.table.grid import indices_among
from qnbmf.datamodules.table.numbers import MISSING_WORDS
from qnbmf.datamodules.table.reading import Request, Table
from qnbmf.datamodules.table.roles import MOST_VALUES, Roles, assign_roles
from qnbmf.datamodules.table.words import count_words
from qnbmf.datamodules.wording import counted, listed, natural, quoted
from qnbmf.errors import InputError

# A feature's column, and if that is a category the value that the feature stands for.
Feature = tuple[int, str | None]
OTHER_VALUES = "(other values)"  # Stands for all values of a large category that have no feature of their own.
LIST_SIGN = re.compile(r"[,;|]")


def read_wide(frame: Frame, request: Request) -> Table:
    """Return the samples of `frame`. A category column gives a feature "column=value" for each of its values."""
    features = [] if request.text_column else _match(frame, request.known_features)
    roles = assign_roles(frame, request, {column: level is not None for column, level in features} or None)
    reading = {"layout": "transposed" if request.layout == "transposed" else "wide"}
    new: list[NewCategories] = []
    if roles.text is None:
        data, names = _read_features(frame, roles, features, request, new)
    else:
        data, names = count_words(frame, roles.text, request)
        reading |= {"text_column": frame.names[roles.text], "word_pattern": request.word_pattern}
    table = Table(data, request.known_features or names, reading | frame.reading, notes=frame.file.notes)
    table.new_categories = new
    table.notes += [own.sentence for own in new]
    table.form = "wide" if roles.text is None else "words"
    for position, (column, level) in enumerate(features):
        if level is not None:
            table.category_features.setdefault(frame.names[column], []).append(position)
    describe_samples(table, frame, roles, range(len(frame.names)), request)
    if frame.titles is None and request.layout is None and (len(frame.names) in {3, 4} or not frame.numeric.any()):
        table.notes.append(
            f"Read each row of {frame.file.name} as a sample. If each row is a sample, a feature and a value, pass "
            "--layout long. If it is a list of items, pass --layout baskets."
        )
    return table


def describe_samples(table: Table, frame: Frame, roles: Roles, columns: Iterable[int], request: Request) -> None:
    """Give `table` its IDs, labels and groups, and as annotations those of `columns` that are no feature or ID."""
    if roles.id is not None:
        table.ids = frame.strings(roles.id)
        table.reading["id_column"] = frame.names[roles.id]
        if repeats := len(frame) - len(set(table.ids)):
            rows, name = counted(repeats, "row"), quoted(frame.names[roles.id])
            table.notes.append(
                f"Found {rows} with a repeated ID in {name}, and read each as a sample of its own. If rows with the "
                "same ID make up one sample, pass --layout long."
            )
    if roles.label is not None and request.labelled:
        texts, codes = frame.keys(roles.label, "label")
        table.labels = np.array(texts)[codes]
    if roles.group is not None:
        table.groups = frame.keys(roles.group, "group")[1]
    table.annotations = frame.annotations(sorted(set(columns) - {roles.id, roles.text, *roles.features}))


def _read_features(
    frame: Frame, roles: Roles, features: list[Feature], request: Request, new: list[NewCategories]
) -> tuple[Any, list[str]]:
    """Return the values and names of a trained model's `features`, or else of those that `roles` give.

    Categories that the model never saw are added to `new`.
    """
    file = frame.file
    spread = {column: frame.levels(column, noted=True) for column, is_category in roles.features.items() if is_category}
    for column in () if features else roles.features:
        if column in roles.large:
            features += [(column, level) for level in _commonest(frame, column, *spread[column])]
        elif column in spread:
            features += [(column, level) for level in _names(frame, column, spread[column][0])]
        else:
            features.append((column, None))
    only_lists = len(spread) == len(roles.features) == 1 and any(_are_lists(levels) for levels, _ in spread.values())
    if not features or (only_lists and not (request.categories or request.trained)):
        advice = "Check --separator and --category. For lists of items, pass --layout baskets."
        raise InputError(" ".join([f"{file.name} has no column of numbers.", *file.notes, advice]))
    limits.check(len(frame) * len(features), limits.CELLS, file.name, "cells", "Use fewer rows or categories.")

    plain = [position for position, (_, level) in enumerate(features) if level is None]
    data = frame.amounts([features[position][0] for position in plain], request)
    if spread:
        data, amounts = np.zeros((len(frame), len(features))), data
        data[:, plain] = amounts
    for column, (levels, codes) in spread.items():
        own = np.array([position for position, feature in enumerate(features) if feature[0] == column], int)
        known = [features[position][1] or "" for position in own]
        indices, is_missing = _match_values(frame, column, levels, codes, known, request, new)
        rows = np.flatnonzero(indices >= 0)
        data[rows, own[indices[rows]]] = 1
        data[np.ix_(is_missing, own)] = np.nan
    return data, [frame.names[column] + ("" if level is None else f"={level}") for column, level in features]


def _match_values(
    frame: Frame,
    column: int,
    levels: list[str],
    codes: Any,
    known: list[str],
    request: Request,
    new: list[NewCategories],
) -> tuple[NDArray[np.int32], NDArray[np.bool_]]:
    """Return the index in `known` of each row's value, which is `levels[code]`, or -1; and whether it is missing."""
    indices = np.append(indices_among(levels, known), -1)[codes]  # The code of an empty cell is -1.
    is_missing = (indices < 0) & np.array([*(level.lower() in MISSING_WORDS for level in levels), True])[codes]
    if len(rows := np.flatnonzero((indices < 0) & ~is_missing)):
        name = frame.names[column]
        values = tuple(levels[code] for code, _ in Counter(codes[rows].tolist()).most_common())
        if OTHER_VALUES not in known:
            new.append(NewCategories(name, values, rows))
        else:
            indices[rows] = known.index(OTHER_VALUES)
            if request.trained:
                frame.file.notes.append(
                    f"In {counted(len(rows), 'row')}, {quoted(name)} has a value that was rare or absent in training, "
                    f"and so counts as {OTHER_VALUES}: {listed(values)}."
                )
    return indices, is_missing


def _commonest(frame: Frame, column: int, levels: list[str], codes: Any) -> list[str]:
    """Return the commonest of a column's `levels` that repeat, and then the name that stands for all the others."""
    counts = Counter(codes[codes >= 0].tolist())
    repeated = [code for code, count in counts.items() if count > 1]
    kept = heapq.nsmallest(MOST_VALUES, repeated, key=lambda code: (-counts[code], levels[code]))
    frame.file.notes.append(
        f"Read {quoted(frame.names[column])} as a category with {len(levels):,} values. The {len(kept)} commonest, in "
        f"{sum(counts[code] for code in kept) / len(frame):.0%} of the rows, each get a feature, and the others share "
        "one. --category gives every value a feature, and --ignore sets the column aside."
    )
    return [*_names(frame, column, [levels[code] for code in kept if levels[code] != OTHER_VALUES]), OTHER_VALUES]


def _are_lists(levels: Iterable[str]) -> bool:
    """Whether a column's `levels` are lists such as "tea, jam", in which an item may stand first or later."""
    lists = [[*map(str.strip, LIST_SIGN.split(level))] for level in levels]
    return bool({items[0] for items in lists if items[0]} & {item for items in lists for item in items[1:]})


def _names(frame: Frame, column: int, levels: list[str]) -> list[str]:
    """Return the `levels` that get a feature. Among names "NA" may be North America. "none" is an answer."""
    doubtful = [level for level in levels if level.lower() in MISSING_WORDS - {"none"}]
    if all(re.fullmatch(r"[-\d.,]+", level) for level in set(levels) - set(doubtful)):
        levels = [level for level in levels if level not in doubtful]
    elif doubtful:
        frame.file.notes.append(
            f"Read {listed(doubtful)} as a value of {quoted(frame.names[column])}. Only empty cells are missing there."
        )
    return sorted(levels, key=natural)


def _match(frame: Frame, known: tuple[str, ...]) -> list[Feature]:
    """Find a trained model's features by name."""
    features, lacking = list[Feature](), []
    for name in known:
        ways = [(name, None), *((name[:at], name[at + 1 :]) for at, sign in enumerate(name) if sign == "=")]
        found = [(column, level) for title, level in ways if (column := frame.find(title)) is not None]
        features += found[:1]
        lacking += [] if found else [name.partition("=")[0] or name]
    if lacking:
        advice = "Rename them, or add them and leave unknown cells empty."
        if frame.titles is None:
            advice = "Add a header, or name a file of their names with --data.row_names or --data.column_names."
        raise InputError(
            f"{frame.file.name} lacks columns that the model was trained on: {listed(list(dict.fromkeys(lacking)))}. "
            f"It has {listed(frame.names)}. {advice}"
        )
    return features
