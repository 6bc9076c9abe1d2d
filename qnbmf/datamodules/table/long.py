"""A table with a row for each cell: its sample, its feature and its value."""

import re
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from qnbmf.datamodules import limits
from qnbmf.datamodules.table.columns import Frame
from qnbmf.datamodules.table.grid import Cells, Grid, indices_among
from qnbmf.datamodules.table.reading import Request, Table
from qnbmf.datamodules.table.roles import ID_NAME, KEY_NAME, PROSE, TIME_NAME, guess_role, named_column, words
from qnbmf.datamodules.wording import counted, listed, natural, quoted
from qnbmf.errors import InputError

_RATING_NAME = re.compile(r"(.* )?(rating|score|star|grade|vote|mark|measurement|reading)s?( .*)?")
_FEATURE_NAME = re.compile(r"item|product|movie|film|sku|word|term|feature|variable|col(umn)?$")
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
        keys = [column for column in keys if has_key_name(frame, column)]
    bare = frame.titles is None and not keys and len(columns) == 3  # Nothing but numbers, so the pairs alone must tell.
    if len(keys) != 2 and not bare:
        return False
    rows = np.union1d(np.arange(min(_GLANCE, len(frame))), np.arange(0, len(frame), 1 + len(frame) // _GLANCE))
    cells = np.column_stack([frame.codes(column)[rows] for column in keys or columns[:2]]).astype(np.int64)
    firsts, seconds, pairs = (len(np.unique(key)) for key in (*cells.T, cells @ [2**32, 1]))
    if bare:
        return 5 * max(firsts, seconds) <= pairs == len(cells)
    # Messages beside their class repeat now and then, but not as keys do.
    is_text = 2 * max(firsts, seconds) > pairs and any(guess_role(frame, column) == PROSE for column in keys)
    return max(firsts, seconds) < pairs and 2 * pairs > len(cells) and not is_text


def _is_key(frame: Frame, column: int) -> bool:
    return not frame.is_numeric(column) or has_key_name(frame, column)


def has_key_name(frame: Frame, column: int) -> bool:
    name = words(frame.names[column])
    return bool(ID_NAME.fullmatch(name) or KEY_NAME.fullmatch(name)) or frame.stated.get(column) == "id"


def _free(frame: Frame, request: Request) -> list[int]:
    """Return the columns that may be the sample, the feature or the value."""
    options = [
        ("--label", request.label_column),
        ("--group", request.group),
        *(("--ignore", n) for n in request.ignore),
    ]
    taken = {frame.require(name, option) for option, name in options if name is not None}
    for column, name in enumerate(frame.names):
        filled, unnamed = frame.numbers[column] + frame.texts[column], frame.titles and not frame.titles[column]
        remarks = 2 * filled < len(frame) and (unnamed or not frame.is_numeric(column))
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
    for tells in (_is_key, has_key_name):
        if len(keys := [column for column in free if tells(frame, column)]) >= [sample, feature].count(None):
            free = keys + [column for column in free if column not in keys]
    if sample is None and feature is None:
        free[:2] = sorted(free[:2], key=lambda column: bool(_FEATURE_NAME.match(words(frame.names[column]))))
    if len(free) < [sample, feature].count(None) or (sample is not None and sample in {feature, value}):
        raise InputError(f"{frame.grid.name}: a long table needs one column for --id and another for --feature.")
    sample = free.pop(0) if sample is None else sample
    feature = free.pop(0) if feature is None else feature
    if value is None and not (request.trained and request.feature_column):
        if len(amounts := [column for column in free if not _is_key(frame, column)]) > 1:
            names = listed([frame.names[column] for column in amounts])
            raise InputError(f"{frame.grid.name} has several columns of numbers: {names}. Choose one with --value.")
        value = amounts[0] if amounts else None
    return sample, feature, value


def read_long(frame: Frame, request: Request) -> Table:
    """Return the samples of `frame`, as a sparse matrix. Without a column of values, each row counts 1."""
    grid = frame.grid
    if request.categories or request.numeric:
        raise InputError("--category and --numeric apply to wide tables. A long table has one --value column.")
    sample, feature, value = _columns(frame, request)
    ids, rows = frame.keys(sample, "ID", exact=True)
    features, columns = number_features(grid, *frame.keys(feature, "feature"), request)
    limits.check_shape(len(ids), len(features), grid.name)
    values = np.ones(len(frame), np.float32) if value is None else frame.amounts([value], request)[:, 0]
    rated = value is not None and _are_ratings(frame, value, values)
    absent = request.absent or ("missing" if rated else "zero")

    names = {"id_column": sample, "feature_column": feature, "value_column": value}
    reading = frame.reading | {key: frame.names[column] for key, column in names.items() if column is not None}
    grid.notes.append(
        f"Read a long table: each {quoted(frame.names[sample])} is a sample, each {quoted(frame.names[feature])} a "
        f"feature, and {'each row counts 1' if value is None else f'the values are {quoted(frame.names[value])}'}. "
        f"A pair without a row is {absent}; --absent {'zero' if absent == 'missing' else 'missing'} changes that."
    )
    table = Table(None, features, reading | {"layout": "long", "absent": absent}, np.array(ids, object))
    table.notes, table.form, table.sample_of_row = grid.notes, "long", rows
    label = named_column(frame, request.label_column if request.labelled else None, "--label", request)
    group = named_column(frame, request.group, "--group", request)
    table.labels = None if label is None else _of_each_sample(frame, label, rows, "label")
    table.groups = None if group is None else _of_each_sample(frame, group, rows, "group")
    others = [column for column in range(len(frame.names)) if column not in names.values()]
    if unused := [frame.names[column] for column in others if column not in {label, group}]:
        grid.notes.append(f"Set columns aside, since a long table has one value in a row: {listed(unused)}.")
    firsts = np.unique(rows, return_index=True)[1] if others else np.zeros(len(ids), int)
    steady = [column for column in others if np.array_equal(codes := frame.codes(column), codes[firsts][rows])]
    table.annotations = frame.annotations(steady, firsts)

    kept = (columns >= 0) & ~(np.isnan(values) & (absent == "missing"))
    if not kept.all():
        rows, columns, values = rows[kept], columns[kept], values[kept]
    table.data = sparse.csr_array((values, (rows, columns)), (len(ids), len(features)))
    if repeats := len(values) - table.data.nnz:
        merged = "Averaged" if absent == "missing" else "Added up"
        grid.notes.append(f"{merged} the values of pairs that occur again, in {counted(repeats, 'row')}.")
    if absent == "missing":
        counts = sparse.csr_array((np.ones_like(values), (rows, columns)), table.data.shape)
        table.data.data /= counts.data
        table.observed = counts.astype(bool)
    return table


def _are_ratings(frame: Frame, column: int, values: NDArray[Any]) -> bool:
    """Whether a pair without a row is unknown, rather than zero."""
    if (values == 0).mean() > 0.05:  # Who writes zeros down means something else by leaving a pair out.
        return True
    if frame.titles is None:  # Ratings lie on a short scale, and unlike purchases are not mostly the lowest.
        return bool(np.fmax.reduce(values) <= 10 and (values <= 1).mean() < 0.5)
    return bool(_RATING_NAME.fullmatch(words(frame.names[column])))


def number_features(grid: Grid, names: list[str], codes: Cells, request: Request) -> tuple[list[str], Cells]:
    """Return the features in order, and the index among them of each `names[code]`: -1 if the model never saw it."""
    features = list(request.known_features) or sorted(names, key=natural)
    indices = indices_among(names, features)
    if new := [name for name, index in zip(names, indices, strict=True) if index < 0]:
        if len(new) == len(names):
            raise InputError(
                f"{grid.name} has none of the model's features, such as {listed(features)}. Check --layout."
            )
        grid.notes.append(f"Left out {counted(len(new), 'feature')} that the model never saw: {listed(new)}.")
    return features, indices[codes]


def _of_each_sample(frame: Frame, column: int, rows: Cells, what: str) -> NDArray[Any]:
    texts, codes = frame.keys(column, what)
    firsts = codes[np.unique(rows, return_index=True)[1]]
    if (differs := firsts[rows] != codes).any():
        row = int(differs.argmax())
        earlier = quoted(texts[firsts[rows[row]]])
        raise InputError(f"{frame.where(row, column)}: this sample's {what} was {earlier} before. Give it only one.")
    return np.array(texts)[firsts]
