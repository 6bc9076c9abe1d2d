"""A table with a row for each cell: its sample, its feature and its value."""

import dataclasses
import re
import shlex
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse

from qnbmf.datamodules import limits
from qnbmf.datamodules.table.columns import Frame
from qnbmf.datamodules.table.grid import ignored_among, indices_among
from qnbmf.datamodules.table.numbers import EMPTY, MISSING
from qnbmf.datamodules.table.reading import Request, Table
from qnbmf.datamodules.table.roles import ID_NAME, KEY_NAME, TIME_NAME, is_prose, named_column, named_roles, words
from qnbmf.datamodules.table.wide import describe_samples
from qnbmf.datamodules.wording import counted, listed, natural, quoted
from qnbmf.errors import InputError

_RATING_NAME = re.compile(r"(.* )?(rating|score|star|grade|vote|mark|measurement|reading)s?( .*)?")
_FEATURE_NAME = re.compile(r"item|product|movie|film|sku|word|term|feature|variable|col(umn)?$")
_CUSTOMER_NAME = re.compile(r"(customer|client|user|buyer|shopper) ?(id|no|nr|number|code|key|name)?")
_ITEM_NAME = re.compile(r"(item|product|article|sku|movie) ?(id|no|nr|number|code|key|name)?|stock ?code")
_QUANTITY_NAME = re.compile(r"(.* )?(quantity|qty|units)( .*)?")
_GLANCE = 100_000  # The rows that tell whether a table is long.
_YEAR_1990 = 631_152_000  # As a Unix timestamp.


def is_long(frame: Frame, request: Request) -> bool:
    """Whether `frame` is two columns of keys that repeat, in pairs that mostly do not, and at most one of values."""
    if request.feature_column or request.value_column or request.absent:
        return True
    if request.categories or request.numeric or request.text_column or len(frame.names) > 8:
        return False
    columns = _free(frame, request)
    keys = [column for column in columns if _is_key(frame, column)]
    if len(columns) - len(keys) > 1 and (keys or frame.titles):
        return False
    if len(keys) > 2:  # The others may be remarks, or the names that go with IDs.
        keys = [column for column in keys if _has_key_name(frame, column)]
    bare = frame.titles is None and not keys and len(columns) == 3  # Nothing but numbers, so the pairs alone must tell.
    if len(keys) != 2 and not bare:
        return False
    body = frame.body[np.r_[: min(_GLANCE, len(frame)), _GLANCE : len(frame) : 1 + len(frame) // _GLANCE]]
    (firsts, rows), (seconds, codes) = (body[:, column].distinct(exact=True) for column in keys or columns[:2])
    cells = (rows * len(seconds) + codes)[(rows >= 0) & (codes >= 0)]
    pairs, most = len(pd.unique(cells)), max(len(firsts), len(seconds))
    if bare:
        return 5 * most <= pairs == len(cells)
    # Messages beside their class repeat now and then, but not as keys do.
    return most < pairs and 2 * pairs > len(cells) and not (2 * most > pairs and any(map(is_prose, (firsts, seconds))))


def refuse_log(frame: Frame, request: Request) -> None:
    """Refuse a log of transactions, whose rows are seldom the samples, unless the `request` says that they are."""
    if request.layout or request.label_column or request.categories or request.numeric or request.text_column:
        return
    columns = [] if request.trained or len(frame.names) > 100 else _free(frame, request)
    customers, items, quantities = (
        [column for column in columns if pattern.fullmatch(words(frame.names[column]))][:1]
        for pattern in (_CUSTOMER_NAME, _ITEM_NAME, _QUANTITY_NAME)
    )
    if (
        customers
        and items
        and all(2 < len(frame.levels(key, True)[0]) <= frame.filled[key] / 2 for key in customers + items)
    ):
        chosen = customers + items + quantities + [column for column in columns if not _is_key(frame, column)]
        options = zip(("--id", "--feature", "--value"), (shlex.quote(frame.names[own]) for own in chosen), strict=False)
        raise InputError(
            f"{frame.file.name} looks like a log of transactions. For a table of customers by items, pass "
            f"{' '.join(map(' '.join, options))}. To make each row a sample, pass --layout wide."
        )


def _is_key(frame: Frame, column: int) -> bool:
    return not frame.numeric[column] or _has_key_name(frame, column)


def _has_key_name(frame: Frame, column: int) -> bool:
    name = words(frame.names[column])
    return bool(ID_NAME.fullmatch(name) or KEY_NAME.fullmatch(name)) or frame.stated.get(column) == "id"


def _free(frame: Frame, request: Request) -> list[int]:
    """Return the columns that may be the sample, the feature or the value."""
    roles = named_roles(frame, request)
    taken = {roles.label, roles.group, *(frame.require(name, "--ignore") for name in request.ignore)}
    for column, name in enumerate(frame.names):
        filled, unnamed = frame.filled[column], frame.titles and not frame.titles[column]
        remarks = 2 * filled < len(frame) and (unnamed or not frame.numeric[column])
        index = unnamed and column == 0 and len(frame.names) > 3
        seconds = frame.titles is None and column > 2 and (frame.top[:, column] >= _YEAR_1990).all()
        if remarks or index or seconds or TIME_NAME.fullmatch(words(name)):
            taken.add(column)
    return [column for column in range(len(frame.names)) if column not in taken]


def _columns(frame: Frame, request: Request) -> tuple[int, int, int | None]:
    """Return the columns of samples, features and values: those named, and the others by their names and order."""
    sample = named_column(frame, request.id_column, "--id", request)
    feature = named_column(frame, request.feature_column, "--feature", request)
    value = named_column(frame, request.value_column, "--value", request)
    free = [column for column in _free(frame, request) if column not in {sample, feature, value}]
    for tells in (_is_key, _has_key_name):
        if len(keys := [column for column in free if tells(frame, column)]) >= [sample, feature].count(None):
            free = keys + [column for column in free if column not in keys]
    if sample is None and feature is None:
        free[:2] = sorted(free[:2], key=lambda column: bool(_FEATURE_NAME.match(words(frame.names[column]))))
    if len(free) < [sample, feature].count(None) or (sample is not None and sample in {feature, value}):
        raise InputError(f"{frame.file.name}: a long table needs one column for --id and another for --feature.")
    sample = free.pop(0) if sample is None else sample
    feature = free.pop(0) if feature is None else feature
    if value is None and not (request.trained and request.feature_column):
        if len(amounts := [column for column in free if not _is_key(frame, column)]) > 1:
            names = listed([frame.names[column] for column in amounts])
            raise InputError(f"{frame.file.name} has several columns of numbers: {names}. Choose one with --value.")
        value = amounts[0] if amounts else None
    return sample, feature, value


def read_long(frame: Frame, request: Request) -> Table:
    """Return the samples of `frame`, as a sparse matrix. Without a column of values, each row counts 1."""
    if request.categories or request.numeric:
        raise InputError("--category and --numeric apply to wide tables. A long table has one --value column.")
    file, (sample, feature, value) = frame.file, _columns(frame, request)
    names = [None if column is None else frame.names[column] for column in (sample, feature, value)]
    keys = [sample, feature]  # Among numbers, "NA" names nothing.
    is_named = (frame.body.kinds[:, keys] > np.where(frame.numeric[keys], MISSING, EMPTY)).all(axis=1)
    if not is_named.all():
        lacking = f"{counted(int((~is_named).sum()), 'row')} without a {quoted(names[0])} or {quoted(names[1])}"
        if not is_named.any():
            raise InputError(f"{file.name} has only {lacking}.")
        file.notes.append(f"Left out {lacking}, such as those of guests.")
        frame.body = frame.body[is_named]
    (ids, rows), (items, codes) = frame.levels(sample, exact=True), frame.levels(feature, noted=True)
    features, columns = number_features(items, (), file.name, request, file.notes)
    limits.check_shape(len(ids), len(features), file.name)

    absent = request.absent or ("missing" if value is not None and _are_ratings(frame, value) else "zero")
    returns = request.returns
    if returns is None:
        who, what, amount = (words(name or "") for name in names)
        are_purchases = _QUANTITY_NAME.fullmatch(amount) or (
            _CUSTOMER_NAME.fullmatch(who) and _ITEM_NAME.fullmatch(what)
        )
        returns = absent == "zero" and bool(are_purchases)
    request = dataclasses.replace(request, allow_negative=request.allow_negative or returns)
    values = np.ones(len(frame), np.float32) if value is None else frame.amounts([value], request)[:, 0]
    file.notes.append(
        f"Read a long table: each {quoted(names[0])} is a sample, each {quoted(names[1])} a feature, and "
        f"{'each row counts 1' if value is None else f'the values are {quoted(names[2])}'}. "
        f"A pair without a row is {absent}; --absent {'zero' if absent == 'missing' else 'missing'} changes that."
    )
    reading: dict[str, Any] = {
        f"{role}_column": name for role, name in zip(("id", "feature", "value"), names, strict=True) if name
    }
    reading |= frame.reading | {"layout": "long", "absent": absent, "returns": returns}
    table = Table(None, features, reading, np.array(ids, object), notes=file.notes, form="long")
    _add_up(table, rows, columns[codes], values)
    _describe(table, frame, rows, [column for column, name in enumerate(frame.names) if name not in names], request)
    return table


def _add_up(table: Table, rows: NDArray[Any], columns: NDArray[Any], values: NDArray[Any]) -> None:
    """Give `table` its data: for each pair, the sum of its `values`, or their mean where absent pairs are missing."""
    are_ratings = table.reading["absent"] == "missing"
    kept = (columns >= 0) & ~(np.isnan(values) & are_ratings)
    pairs, shape = (rows[kept].astype(np.int32), columns[kept]), (int(rows.max()) + 1, len(table.features))
    table.data = sparse.csr_array((values[kept], pairs), shape)
    if repeats := int(kept.sum()) - table.data.nnz:
        merged = "Averaged" if are_ratings else "Added up"
        table.notes.append(f"{merged} the values of pairs that occur again, in {counted(repeats, 'row')}.")
    if are_ratings:
        counts = sparse.csr_array((np.ones(kept.sum()), pairs), shape)
        table.data.data /= counts.data
        table.observed = counts.astype(bool)
    if table.reading["returns"] and (count := int((values < 0).sum())):
        table.notes.append(
            f"Took {counted(count, 'negative value')} as returns, and subtracted each from what its customer bought of "
            "the item, down to zero. --no-returns keeps them as they are."
        )
        table.data.data = np.maximum(table.data.data, 0)


def _describe(table: Table, frame: Frame, rows: NDArray[Any], others: list[int], request: Request) -> None:
    """Give `table` the labels, groups and annotations in the `others` among its columns."""
    roles, firsts = named_roles(frame, request), np.flatnonzero(np.diff(np.maximum.accumulate(rows), prepend=-1))
    for column, what in [(roles.label if request.labelled else None, "label"), (roles.group, "group")]:
        if column is not None:
            texts, codes = frame.keys(column, what)
            if (differs := codes[firsts][rows] != codes).any():
                where, earlier = frame.where(row := int(differs.argmax()), column), texts[codes[firsts[rows[row]]]]
                raise InputError(f"{where}: this sample's {what} was {quoted(earlier)} before. Give it only one.")
    if unused := [frame.names[column] for column in others if column not in {roles.label, roles.group}]:
        table.notes.append(f"Set columns aside, since a long table has one value in a row: {listed(unused)}.")
    steady = [own for own in others if np.array_equal(codes := frame.levels(own, True)[1], codes[firsts][rows])]
    frame.body = frame.body[firsts]
    describe_samples(table, frame, dataclasses.replace(roles, id=None), steady, request)


def _are_ratings(frame: Frame, column: int) -> bool:
    """Whether a pair without a row is unknown, rather than zero."""
    if not len(values := frame.values(column)):
        return False
    if (values == 0).mean() > 0.05:  # Who writes zeros down means something else by leaving a pair out.
        return True
    if frame.titles is None:  # Ratings lie on a short scale, and unlike purchases are not mostly the lowest.
        return bool(values.max() <= 10 and (values <= 1).mean() < 0.5)
    return bool(_RATING_NAME.fullmatch(words(frame.names[column])))


def number_features(
    names: list[str], ignored: Sequence[str], source: str, request: Request, notes: list[str]
) -> tuple[list[str], NDArray[np.int32]]:
    """Return the features in order, and each name's index among them: -1 if it is `ignored` or new to the model."""
    unwanted = {names[index] for index in ignored_among(ignored, names, source, notes)}
    features = list(request.known_features) or sorted(set(names) - unwanted, key=natural)
    indices = np.where([name in unwanted for name in names], -1, indices_among(names, features))
    if new := [name for name, index in zip(names, indices, strict=True) if index < 0 and name not in unwanted]:
        if len(new) == len(names):
            raise InputError(f"{source} has none of the model's features, such as {listed(features)}. Check --layout.")
        notes.append(f"Left out {counted(len(new), 'feature')} that the model never saw: {listed(new)}.")
    return features, indices
