"""What each column of a wide table is for."""

import functools
import re
from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from qnbmf.datamodules.table.columns import Frame
from qnbmf.datamodules.table.numbers import MISSING_WORDS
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
_TELLING_NAME = re.compile("|".join(name.pattern for name in (ID_NAME, TIME_NAME, _LABEL_NAME, _CODE_NAME)))
_POSTAL_NAME = re.compile(r"(.* )?(zip|zipcode|postcode|code)")
_EVENT_NAME = re.compile(r"(.* )?(date|birth\w*)( .*)?|(.* )?(day|when|since|start|end|born|dob|joined|signup|at|on)")
_DATE = re.compile(r"\d{1,4}[-/.]\w{1,3}[-/.]\d{1,4}.*|\d{4}-\d\d|\d\d?:\d\d.*|(\d\d? \w+|\w+ \d\d?,?) \d{4}")
_WITH_UNIT = re.compile(r"\d[\d.,]* ?([^\d\s]{1,4})")
_FORMULA = re.compile(r'=[^"]')
MOST_VALUES = 30  # Of a category with more, only so many get a feature, unless the user names it as a category.
_LARGE_CATEGORY = "large category"
OPAQUE = "since they hold neither numbers nor text"
_DATES = "since they hold dates"
_GAPPED_LABEL = "since they look like labels, and some are empty (--category makes them features)"
_NUMBERED_DATES = "since they hold dates as numbers (--numeric makes them amounts)"
_PROSE = "since they hold prose (--text counts the words of one)"
_SERIAL_DAYS = (25_569, 54_789)  # 1970 to 2050, as spreadsheets store dates.


@functools.lru_cache(maxsize=2**12)
def words(name: str) -> str:
    """Return a column's name as lower-case words: "customerID" gives "customer id"."""
    return " ".join(re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name))).lower()


@dataclass
class Roles:
    """Columns by their index in the frame.

    Attributes:
        features: For each column that gives features, whether it is a category.
        large: The categories that keep only their commonest values.
    """

    id: int | None = None
    label: int | None = None
    group: int | None = None
    text: int | None = None
    features: dict[int, bool] = field(default_factory=dict)
    large: set[int] = field(default_factory=set)


def named_column(frame: Frame, name: str | None, option: str, request: Request) -> int | None:
    """Return the column that an option names. New samples need not have IDs, nor labels that are not read."""
    is_optional = request.trained and (option == "--id" or (option == "--label" and not request.labelled))
    if name is None or (is_optional and frame.find(name) is None and not name.isdecimal()):
        return None
    return frame.require(name, option)


def named_roles(frame: Frame, request: Request) -> Roles:
    """Return the roles that options give."""
    return Roles(
        named_column(frame, request.id_column, "--id", request),
        named_column(frame, request.label_column, "--label", request),
        named_column(frame, request.group, "--group", request),
    )


def assign_roles(frame: Frame, request: Request, needed: dict[int, bool] | None) -> Roles:
    """Give each column a role, and note the ones not asked for. `needed` are the features of a trained model."""
    roles = named_roles(frame, request)
    roles.text = named_column(frame, request.text_column, "--text", request)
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
    if len(counters := _counters(frame)) == 1 and guesses.get(counters[0]) == "amount":
        guesses[counters[0]] = "id"

    def having(*kinds: str) -> list[int]:
        return [column for column, guess in guesses.items() if guess in kinds]

    def take(column: int, role: str) -> int:
        del guesses[column]
        frame.file.notes.append(f"Took {quoted(frame.names[column])} as {role}")
        return column

    if roles.id is None and having("id"):
        best = max(having("id"), key=lambda column: _fitness_as_id(frame, column))
        roles.id = take(best, "the samples' IDs. --id names another column.")
    if roles.label is None and request.labelled and having("label"):
        roles.label = take(having("label")[0], "the label, and not as a feature.")
    is_all_text = len(having(_PROSE)) == 1 and len(having("category")) <= 1 and not (having("amount") or chosen)
    if roles.text is None and is_all_text:
        roles.text = take(having(_PROSE)[0], "text whose words are the features, since no column holds amounts.")
    dropped = defaultdict[str, list[str]](list)
    for column, guess in guesses.items():
        if needed is not None:
            guess = "since the model was not trained on them"
        elif guess == "id":
            guess = "since they hold names, IDs or dates"
        elif guess in {"amount", "category", _LARGE_CATEGORY, "label"}:
            if roles.text is None:
                roles.features[column] = guess != "amount"
                if guess == _LARGE_CATEGORY:
                    roles.large.add(column)
                continue
            guess = "since words are the features"
        dropped[guess].append(frame.names[column])
    guessed = guesses.keys() - roles.large
    _note_features(frame, {column: kind for column, kind in roles.features.items() if column in guessed})
    frame.file.notes += [f"Set columns aside {reason}: {listed(names)}." for reason, names in dropped.items()]
    roles.features = dict(sorted(roles.features.items()))
    return roles


def _note_features(frame: Frame, guessed: dict[int, bool]) -> None:
    """Name the `guessed` features that could be read another way."""
    amounts = [column for column, is_category in guessed.items() if not is_category]
    serial = _within(frame.top, *_SERIAL_DAYS) & (frame.top.clip(*_SERIAL_DAYS) % 10 > 0).any(axis=0)
    for columns, reading in [
        ([*filter(guessed.get, guessed)], "categories, with a feature for each value. See --numeric and --ignore."),
        (
            [column for column in amounts if _TELLING_NAME.fullmatch(words(frame.names[column]))],
            "amounts, since the values do not look like codes. If they are, pass --category or --ignore.",
        ),
        (
            [column for column in amounts if serial[column] and _are_whole(frame.values(column))],
            "amounts. If they are a spreadsheet's serial numbers for dates, --ignore them.",
        ),
    ]:
        if columns:
            frame.file.notes.append(f"Read {listed([frame.names[column] for column in columns])} as {reading}")


def _counters(frame: Frame) -> list[int]:
    """Return the columns that number the rows from 0 or 1, in any order and perhaps with empty cells."""

    def counts_rows(column: int) -> bool:
        values = np.unique(frame.values(column))
        numbers = np.arange(len(frame)) + (values.min(initial=1) > 0)
        is_complete = len(values) == frame.filled[column] >= max(10, 0.8 * len(frame))
        return bool(is_complete and np.isin(values, numbers).all())

    ruled_out = ((np.diff(np.sort(frame.top, axis=0), axis=0) < 1) | (frame.top[1:] > len(frame))).any(axis=0)
    return [*filter(counts_rows, np.flatnonzero(frame.numeric & ~ruled_out).tolist())]


def _fitness_as_id(frame: Frame, column: int) -> tuple[bool, bool, int]:
    count = len(frame.levels(column, exact=True)[0])
    return count == frame.filled[column], bool(ID_NAME.fullmatch(words(frame.names[column]))), count


def guess_role(frame: Frame, column: int) -> str:
    """Return "amount", "category", "large category", "id", "label", or the reason to set the column aside."""
    filled, name, stated = frame.filled[column], words(frame.names[column]), frame.stated.get(column)
    unnamed = frame.titles is not None and not frame.titles[column]
    if not filled:
        return "since they hold no values"
    if unnamed and 2 * filled < len(frame):
        return "since they have no name and are mostly empty"
    if stated == "id" or (column == 0 and unnamed) or frame.names[column] == "#":
        return "id"
    if ID_NAME.fullmatch(name) and (stated or frame.has_text[column]):
        return "id"
    if not stated and frame.padded[column] and frame.padded.sum() <= max(1, len(frame.names) // 4):
        return "id"
    if stated == "category" and len(frame.levels(column, exact=True)[0]) > MOST_VALUES:
        role = _role_of_texts(frame, column, name)
    else:
        role = stated or (_role_of_numbers if frame.numeric[column] else _role_of_texts)(frame, column, name)
    if _LABEL_NAME.fullmatch(name) and ("category" in {role, stated} or not (frame.numeric[column] or stated)):
        return "label" if filled == len(frame) else _GAPPED_LABEL
    return role


def _role_of_numbers(frame: Frame, column: int, name: str) -> str:
    """Return "amount", unless both the name and the values speak for something else.

    Apart from dates, only the ratios between values matter, so that their unit does not.
    """
    if not (frame.top[:, column] < 1900).any() and _are_numbered_dates(frame, column, name):
        return _NUMBERED_DATES
    if not (_TELLING_NAME.fullmatch(name) or KEY_NAME.fullmatch(name)) or not len(values := frame.values(column)):
        return "amount"
    levels, counts = np.unique(values, return_counts=True)
    step, steps = levels[levels > 0].min(initial=np.inf), np.diff(levels)
    are_codes = _are_whole(levels) or (len(steps) > 0 and np.allclose(steps, step, atol=0))  # As 1, 2, 3 in any unit.
    if len(levels) == len(values):  # Keys are whole or evenly spaced, and in the first column their name says more.
        is_series = len(values) >= 10 and (are_codes or np.isclose(np.median(steps), steps.min(), atol=0))
        is_first_key = column == 0 and (ID_NAME.fullmatch(name) or (are_codes and KEY_NAME.fullmatch(name)))
        if is_first_key or (is_series and (ID_NAME.fullmatch(name) or re.fullmatch(_THINGS, name))):
            return "id"
    # Counts start at zero and thin out, while codes are few and each is well used.
    thin = 10 * counts[-1] < counts.max() or (counts[0] > counts[-1] == 1 and levels[-1] > 2 * len(levels) * step)
    are_counts = levels[0] == 0 and len(levels) > 2 and thin
    if are_codes and _LABEL_NAME.fullmatch(name):
        is_label = len(levels) <= min(MOST_VALUES, len(values) / 2) and not (are_counts and counts[-1] <= 2)
        return "category" if is_label else "amount"
    if are_counts or not are_codes:
        return "amount"
    if ID_NAME.fullmatch(name):
        return "id"
    if _CODE_NAME.fullmatch(name) and len(levels) <= MOST_VALUES:
        return "category"
    if not _POSTAL_NAME.fullmatch(name):
        return "amount"
    return _LARGE_CATEGORY if _mostly_repeat(counts) else "since they hold codes that seldom repeat"


def _are_numbered_dates(frame: Frame, column: int, name: str) -> bool:
    """Whether a column holds timestamps by its name, or days such as 20240131, or 45322 as spreadsheets count them."""
    if not len(values := frame.values(column)) or TIME_NAME.fullmatch(name):
        return bool(values.min(initial=np.inf) >= 1900)
    if _TELLING_NAME.fullmatch(name) or KEY_NAME.fullmatch(name):
        return False
    serial, digits = _within(values, *_SERIAL_DAYS), _within(values, 19_000_101, 21_001_231)
    digits = digits and _are_whole(values) and _within(values // 100 % 100, 1, 12) and _within(values % 100, 1, 31)
    if not (serial or digits) or _EVENT_NAME.fullmatch(name):
        return bool(serial or digits)
    # Without a name to go by: days of a few years, in a table whose other numbers are of another size.
    is_close = digits or (_are_whole(values) and np.ptp(values) <= 1100 and (values % 5).any())
    alike = np.abs(np.fmax.reduce(frame.top) / values.max() - 1) < 0.2
    return bool(is_close and len(np.unique(values)) >= 5 and 2 * alike.sum() <= frame.numeric.sum())


def _role_of_texts(frame: Frame, column: int, name: str) -> str:
    rows, filled = len(frame), frame.filled[column]
    levels, codes = frame.levels(column, exact=True)
    count = len(frame.levels(column)[0] if len(levels) <= 1000 else levels)
    texts = [text for text in levels[:100] if text.lower() not in MISSING_WORDS] or levels
    few = count <= min(MOST_VALUES, filled / 2)
    dated = all(map(_DATE.fullmatch, texts)) or (TIME_NAME.fullmatch(name) and re.search(r"\d", texts[0]))
    units = {unit and unit[1] for unit in map(_WITH_UNIT.fullmatch, texts)}
    is_telling = few or dated or KEY_NAME.fullmatch(name) or _TELLING_NAME.fullmatch(name)
    if all(map(_FORMULA.match, texts)) or (len(units) == 1 and None not in units and not is_telling):
        return "amount"  # Such as "=A2*2" or "12 kg", which is then reported rather than dropped.
    if filled >= 0.8 * rows and not is_prose(texts) and (count == filled or (column == 0 and 2 * count > filled)):
        return "id"
    if dated:
        return _DATES
    if 2 * filled < rows:
        return "since they are mostly empty, or hold free text"
    if few:
        return "category" if count > 1 else "since they hold only one value"
    if is_prose(texts):
        return _PROSE
    if count > MOST_VALUES and _mostly_repeat(np.bincount(codes[codes >= 0])):
        return _LARGE_CATEGORY
    return "since their values seldom repeat, as in free text (--category makes them features)"


def _mostly_repeat(counts: NDArray[np.int64]) -> bool:
    """Whether at least half of the rows share their value with another. `counts` has the rows of each value."""
    return bool(2 * (counts == 1).sum() <= counts.sum())


def is_prose(texts: list[str]) -> bool:
    """Whether `texts` are sentences rather than names."""
    return bool(texts and np.mean([len(text.split()) for text in texts[:100]]) > 6)


def _are_whole(values: NDArray[np.float64]) -> bool:
    return bool(np.allclose(values, np.round(values), rtol=1e-12, atol=0))


def _within(values: NDArray[np.float64], low: float, high: float) -> Any:
    """Whether the numbers in each column of `values`, and at least one, are from `low` to `high`."""
    return (np.fmin.reduce(values) >= low) & (np.fmax.reduce(values) <= high)
