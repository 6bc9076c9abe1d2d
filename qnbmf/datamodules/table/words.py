"""A column of raw text as counts of words."""

import unicodedata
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
    from sklearn.feature_extraction.text import CountVectorizer  # It takes a second to import.

    name, known = quoted(frame.names[column]), request.known_features
    texts = [unicodedata.normalize("NFKC", text) for text in frame.strings(column)]
    sample = " ".join(texts[:: 1 + len(texts) // 1000])
    is_unsplit = 2 * sum(map(len, _CLAUSE.findall(sample))) > sum(map(len, regex.findall(WORD_PATTERN, sample)))
    if is_unsplit and request.word_pattern == WORD_PATTERN:
        raise InputError(
            f"{frame.file.name}: the text in the column {name} has no spaces between its words. Split it first, as "
            "jieba does for Chinese, fugashi for Japanese and PyThaiNLP for Thai."
        )
    vectorizer = CountVectorizer(
        tokenizer=regex.compile(request.word_pattern).findall,
        token_pattern=None,
        stop_words="english",
        min_df=2,
        max_features=request.max_words,
        vocabulary=known or None,
        dtype=np.float32,
    )
    try:
        counts = sparse.csr_array(vectorizer.fit_transform(texts))
    except ValueError as error:
        raise InputError(f"{frame.file.name}: no word of {name} is in two rows, apart from stop words.") from error
    rule = "the model knows" if known else "are in two rows or more, without English stop words"
    note = f"Counted {counted(counts.shape[1], 'word')} of the column {name} that {rule}."
    if not known and counts.shape[1] == request.max_words:
        note += " They are the commonest; --max-words keeps more."
    if empty := int((np.diff(counts.indptr) == 0).sum()):
        note += f" None of them is in {counted(empty, 'row')}."
    frame.file.notes.append(note)
    return counts, vectorizer.get_feature_names_out().tolist()
