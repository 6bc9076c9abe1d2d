"""What each column of a wide table is for."""

import functools
import re
from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from qnbmf.datamodules.table.columns import Frame
from qnbmf.datamodules.table.numbers import MISSING
from qnbmf.datamodules.table.reading import Request
from qnbmf.datamodules.wording import listed, quoted
from qnbmf.errors import InputError

_THINGS = (
    "customer|client|user|member|account|patient|student|sample|subject|order|invoice|basket|transaction|item|product|"
    "movie|row|col(umn)?"
)
ID_NAME = re.compile(rf"(.* )?(id|uuid|sku)|id .*|({_THINGS}) ?(id|no|nr|number|code|key)|unnamed 0|row ?names?")
KEY_NAME = re.compile(rf"{_THINGS}|name|index|no|nr|number|key|doc(ument)?|word|term|feature|variable|i|j")
TIME_NAME = re.compile(r"(.* )?(timestamp|date|datetime)|(created|updated)( at)?")
_LABEL_NAME = re.compile(r"label|class|target|species|diagnosis")
_CODE_NAME = re.compile(r"(.* )?(channel|region|category|type|group|segment|gender|sex|zip|zipcode|postcode|code)")
_POSTAL_NAME = re.compile(r"(.* )?(zip|zipcode|postcode|code)")
_EVENT_NAME = re.compile(r"(.* )?(date|birth\w*)( .*)?|(.* )?(day|when|since|start|end|born|dob|joined|signup|at|on)")
_DATE = re.compile(r"\d{1,4}[-/.]\w{1,3}[-/.]\d{1,4}.*|\d{4}-\d\d|\d\d?:\d\d.*|(\d\d? \w+|\w+ \d\d?,?) \d{4}")
_WITH_UNIT = re.compile(r"\d[\d.,]* ?[^\d\s]{1,4}")
LEVELS = 30  # A column with more distinct values is a category only on request.
OPAQUE = "since they hold neither numbers nor text"
_DATES = "since they hold dates"
_NUMBERED_DATES = "since they hold dates as numbers (--numeric makes them amounts)"
PROSE = "since they hold prose (--text counts the words of one)"
_SERIAL_DAYS = (25_569, 54_789)  # 1970 to 2050, as spreadsheets store dates.


@functools.lru_cache(maxsize=2**12)
def words(name: str) -> str:
    """Return a column's name as lower-case words: "customerID" gives "customer id"."""
    return " ".join(re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name))).lower()


@dataclass
class Roles:
    """Columns by their index in the frame. `features` maps each to whether it is a category."""

    id: int | None = None
    label: int | None = None
    group: int | None = None
    text: int | None = None
    features: dict[int, bool] = field(default_factory=dict)


def named_column(frame: Frame, name: str | None, option: str, request: Request) -> int | None:
    """Return the column that an option names. New samples need not have the ID column of the training data."""
    if name is None or (request.trained and option == "--id" and frame.find(name) is None and not name.isdecimal()):
        return None
    return frame.require(name, option)


def assign_roles(frame: Frame, request: Request, needed: dict[int, bool] | None) -> Roles:
    """Give each column a role, and note the ones not asked for. `needed` are the features of a trained model."""
    roles = Roles(
        named_column(frame, request.id_column, "--id", request),
        named_column(frame, request.label_column, "--label", request),
        named_column(frame, request.group, "--group", request),
        named_column(frame, request.text_column, "--text", request),
    )
    ignored = {frame.require(name, "--ignore") for name in request.ignore}
    asked = {frame.require(name, "--numeric"): False for name in request.numeric}
    asked |= {frame.require(name, "--category"): True for name in request.categories}
    if clash := asked.keys() & (ignored | {roles.id, roles.label}):
        raise InputError(f"The column {quoted(frame.names[min(clash)])} was given two roles. Choose one.")
    if roles.text is not None and asked:
        raise InputError("With --text, words are the only features. Leave out --category and --numeric.")
    chosen, guesses = asked if needed is None else needed, dict[int, str]()
    for column in range(len(frame.names)):
        if column in chosen:
            roles.features[column] = chosen[column]
        elif column not in {roles.id, roles.label, roles.group, roles.text}:
            guesses[column] = "as asked" if column in ignored else guess_role(frame, column)

    def having(*kinds: str) -> list[int]:
        return [column for column, guess in guesses.items() if guess in kinds]

    def take(column: int, role: str) -> int:
        del guesses[column]
        frame.grid.notes.append(f"Took {quoted(frame.names[column])} as {role}")
        return column

    if roles.id is None and having("id"):
        best = max(having("id"), key=lambda column: _fitness_as_id(frame, column))
        roles.id = take(best, "the samples' IDs. --id names another column.")
    if roles.label is None and request.labelled and having("label"):
        roles.label = take(having("label")[0], "the label, and not as a feature.")
    is_all_text = len(having(PROSE)) == 1 and len(having("category")) <= 1 and not (having("amount") or chosen)
    if roles.text is None and is_all_text:
        roles.text = take(having(PROSE)[0], "text whose words are the features, since no column holds amounts.")
    dropped = defaultdict[str, list[str]](list)
    for column, guess in guesses.items():
        if needed is not None:
            guess = "since the model was not trained on them"
        elif guess == "id":
            guess = "since they hold names, IDs or dates"
        elif guess in {"amount", "category", "label"}:
            if roles.text is None:
                roles.features[column] = guess != "amount"
                continue
            guess = "since words are the features"
        dropped[guess].append(frame.names[column])
    _note_features(frame, {column: kind for column, kind in roles.features.items() if column in guesses})
    frame.grid.notes += [f"Set columns aside {reason}: {listed(names)}." for reason, names in dropped.items()]
    roles.features = dict(sorted(roles.features.items()))
    return roles


def _note_features(frame: Frame, guessed: dict[int, bool]) -> None:
    """Name the `guessed` features that could be read another way."""
    amounts = [column for column, is_category in guessed.items() if not is_category]
    serial = _within(frame.top, *_SERIAL_DAYS) & ~_within(frame.top.clip(*_SERIAL_DAYS) % 10, 0, 0)
    for columns, reading in [
        ([*filter(guessed.get, guessed)], "categories, with a feature for each value. See --numeric and --ignore."),
        (
            [column for column in amounts if _has_telling_name(frame, column)],
            "amounts, going by the values rather than the name. See --category and --ignore.",
        ),
        (
            [column for column in amounts if serial[column] and _are_whole(frame.values(column))],
            "amounts. If they are a spreadsheet's serial numbers for dates, --ignore them.",
        ),
    ]:
        if columns:
            frame.grid.notes.append(f"Read {listed([frame.names[column] for column in columns])} as {reading}")


def _fitness_as_id(frame: Frame, column: int) -> tuple[int, bool]:
    return int(frame.codes(column).max()), bool(ID_NAME.fullmatch(words(frame.names[column])))


def guess_role(frame: Frame, column: int) -> str:
    """Return "amount", "category", "id", "label", or the reason to set the column aside."""
    filled, name = frame.numbers[column] + frame.texts[column], words(frame.names[column])
    unnamed, stated = frame.titles is not None and not frame.titles[column], frame.stated.get(column)
    if not filled:
        return "since they hold no values"
    if unnamed and 2 * filled < len(frame):
        return "since they have no name and are mostly empty"
    if stated == "id" or (column == 0 and (unnamed or frame.names[0] == "#")):
        return "id"
    if ID_NAME.fullmatch(name) and (stated or frame.texts[column]):
        return "id"
    if stated:
        return "label" if stated == "category" and _LABEL_NAME.fullmatch(name) and filled == len(frame) else stated
    if frame.padded[column] and frame.padded.sum() <= max(1, len(frame.names) // 4):
        return "id"
    return _role_of_numbers(frame, column, name) if frame.is_numeric(column) else _role_of_texts(frame, column, name)


def _has_telling_name(frame: Frame, column: int) -> bool:
    name = words(frame.names[column])
    return any(pattern.fullmatch(name) for pattern in (ID_NAME, TIME_NAME, _LABEL_NAME, _CODE_NAME))


def _role_of_numbers(frame: Frame, column: int, name: str) -> str:
    """Return "amount", unless both the name and the values speak for something else."""
    if _are_numbered_dates(frame, column, name):
        return _NUMBERED_DATES
    if column > 0 and not _has_telling_name(frame, column):
        return "amount"
    rows, values = len(frame), frame.values(column)
    is_key = column == 0 and bool(ID_NAME.fullmatch(name) or KEY_NAME.fullmatch(name))
    if not _are_whole(values):
        return "id" if is_key and ID_NAME.fullmatch(name) and frame.codes(0).max() == rows - 1 else "amount"
    if column == 0 and frame.codes(0).max() == rows - 1:
        counting = rows >= 10 and values[0] in {0, 1} and len(values) == rows and (np.diff(values) == 1).all()
        if is_key or counting or frame.count_texts(r"0\d+")[0]:
            return "id"
    levels, counts = np.unique(values, return_counts=True)
    # Counts start at zero and thin out, while codes are few and each is well used.
    thin = 10 * counts[-1] < counts.max() or (counts[0] > counts[-1] == 1 and levels[-1] > 2 * len(levels))
    are_counts = levels[0] == 0 and len(levels) > 2 and thin
    if _LABEL_NAME.fullmatch(name) and len(values) + frame.texts[column] == rows:
        is_label = len(levels) <= min(LEVELS, rows / 2) and not (are_counts and counts[-1] <= 2)
        return "label" if is_label else "amount"
    if are_counts:
        return "amount"
    if ID_NAME.fullmatch(name):
        return "id"
    if _CODE_NAME.fullmatch(name) and len(levels) <= LEVELS:
        return "category"
    return "since they hold codes, with too many values for a category" if _POSTAL_NAME.fullmatch(name) else "amount"


def _are_numbered_dates(frame: Frame, column: int, name: str) -> bool:
    """Whether a column holds timestamps by its name, or days such as 20240131, or 45322 as spreadsheets count them."""
    if (frame.top[:, column] < 1900).any():
        return False
    values = frame.values(column)
    if TIME_NAME.fullmatch(name):
        return bool(values.min() >= 1900)
    if _has_telling_name(frame, column) or KEY_NAME.fullmatch(name):
        return False
    serial, digits = _within(values, *_SERIAL_DAYS), _within(values, 19_000_101, 21_001_231)
    if digits:
        month, day = values // 100 % 100, values % 100
        digits = _are_whole(values) and _within(month, 1, 12) and _within(day, 1, 31)
    if not (serial or digits) or _EVENT_NAME.fullmatch(name):
        return bool(serial or digits)
    # Without a name to go by: days of a few years, in a table whose other numbers are of another size.
    is_close = digits or (_are_whole(values) and np.ptp(values) <= 1100 and (values % 5).any())
    alike = np.abs(frame.top[0] / values.max() - 1) < 0.2
    return bool(is_close and len(np.unique(values)) >= 5 and 2 * alike.sum() <= np.count_nonzero(frame.numbers))


def _role_of_texts(frame: Frame, column: int, name: str) -> str:
    rows, filled = len(frame), frame.texts[column]
    if _LABEL_NAME.fullmatch(name) and filled == rows:
        return "label"
    cells = pd.unique(frame.cells[:, column])
    cells = cells[cells > 0]
    count = len(frame.grid.distinct(cells)[0]) if len(cells) <= 1000 else len(cells)
    texts = frame.grid.text(cells[frame.grid.values.kind[cells] > MISSING][:100])
    few = count <= min(LEVELS, filled / 2)
    dated = all(map(_DATE.fullmatch, texts)) or (TIME_NAME.fullmatch(name) and re.search(r"\d", texts[0]))
    is_prose = np.mean([len(text.split()) for text in texts]) > 6
    if column == 0 and count == rows and KEY_NAME.fullmatch(name) and not is_prose:
        return "id"
    is_telling = dated or KEY_NAME.fullmatch(name) or _has_telling_name(frame, column)
    if column > 0 and not few and not is_telling and all(map(_WITH_UNIT.fullmatch, texts)):
        return "amount"  # Such as "12 kg", which is then reported rather than dropped.
    if filled >= 0.9 * rows and count > (filled / 2 if column == 0 else filled - 1) and not is_prose:
        return "id"
    if dated:
        return _DATES
    if 2 * filled < rows:
        return "since they are mostly empty, or hold free text"
    if few:
        return "category" if count > 1 else "since they hold only one value"
    return PROSE if is_prose else "since they have too many values (see --category), as in free text"


def _are_whole(values: NDArray[np.float64]) -> bool:
    return bool((values == np.round(values)).all())


def _within(values: NDArray[np.float64], low: float, high: float) -> Any:
    """Whether the numbers in each column of `values`, and at least one, are from `low` to `high`."""
    return (np.fmin.reduce(values) >= low) & (np.fmax.reduce(values) <= high)
