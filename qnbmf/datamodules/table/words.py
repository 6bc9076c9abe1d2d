"""A column of raw text as counts of words."""

import array
import heapq
import itertools
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import regex
from scipy import sparse

from qnbmf.datamodules.table.columns import Frame
from qnbmf.datamodules.table.reading import WORD_PATTERN, Request
from qnbmf.datamodules.wording import counted, quoted
from qnbmf.errors import InputError

# Runs that are too long for one word, in scripts that put no spaces between words.
_CLAUSE = regex.compile(r"[\p{Han}\p{Hiragana}]{4,}|[\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}]{10,}")


def count_words(frame: Frame, column: int, request: Request) -> tuple[Any, list[str]]:
    """Return how often each row holds each word, as a sparse matrix, and the words. A trained model keeps its own."""
    name, known = quoted(frame.names[column]), request.known_features
    texts = [unicodedata.normalize("NFKC", text) for text in frame.strings(column)]
    sample = " ".join(texts[:: 1 + len(texts) // 1000])
    is_unsplit = 2 * sum(map(len, _CLAUSE.findall(sample))) > sum(map(len, regex.findall(WORD_PATTERN, sample)))
    if is_unsplit and request.word_pattern == WORD_PATTERN:
        raise InputError(
            f"{frame.file.name}: the text in the column {name} has no spaces between its words. Split it first, as "
            "jieba does for Chinese, fugashi for Japanese and PyThaiNLP for Thai."
        )
    pattern = regex.compile(request.word_pattern)
    documents = (pattern.findall(text.lower()) for text in texts)
    counts, words = (_count_known(documents, known), list(known)) if known else _count_all(documents, request.max_words)
    if not words:
        raise InputError(f"{frame.file.name}: no word of {name} is in two rows, apart from stop words.")
    rule = "the model knows" if known else "are in two rows or more, without English stop words"
    note = f"Counted {counted(counts.shape[1], 'word')} of the column {name} that {rule}."
    if not known and counts.shape[1] == request.max_words:
        note += " They are the commonest; --max-words keeps more."
    if empty := int((np.diff(counts.indptr) == 0).sum()):
        note += f" None of them is in {counted(empty, 'row')}."
    frame.file.notes.append(note)
    return counts, words


def _count_all(documents: Iterable[list[str]], max_words: int) -> tuple[Any, list[str]]:
    """Return the counts of the commonest words that are in two `documents` and are no stop words, and those words."""
    from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS  # It takes a second to import.

    numbers = defaultdict[str, int](itertools.count().__next__)
    counts = _counts([numbers[word] for word in words if word not in ENGLISH_STOP_WORDS] for words in documents)
    counts.resize(counts.shape[0], len(numbers))
    totals, rows = counts.sum(axis=0), np.bincount(counts.indices, minlength=len(numbers))
    repeated = [word for word, number in numbers.items() if rows[number] > 1]
    kept = sorted(heapq.nsmallest(max_words, repeated, key=lambda word: (-totals[numbers[word]], word)))
    return counts[:, [numbers[word] for word in kept]].sorted_indices(), kept


def _count_known(documents: Iterable[list[str]], known: Sequence[str]) -> Any:
    numbers = {word: number for number, word in enumerate(known)}
    counts = _counts([numbers[word] for word in words if word in numbers] for words in documents)
    counts.resize(counts.shape[0], len(known))
    return counts


def _counts(documents: Iterable[list[int]]) -> Any:
    """Return how often each of the `documents` holds each word's number, as a sparse matrix."""
    columns, ends = array.array("i"), [0]
    for numbers in documents:
        columns.extend(numbers)
        ends.append(len(columns))
    shape = len(ends) - 1, 1 + max(columns, default=0)
    counts = sparse.csr_array((np.ones(len(columns), np.float32), np.asarray(columns), ends), shape)
    counts.sum_duplicates()
    return counts
