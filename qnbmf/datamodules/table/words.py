"""A column of raw text as counts of words."""

import unicodedata
from typing import Any

import numpy as np
from scipy import sparse

from qnbmf.datamodules.table.columns import Frame
from qnbmf.datamodules.table.reading import Request
from qnbmf.datamodules.wording import counted, quoted
from qnbmf.errors import InputError


def count_words(frame: Frame, column: int, request: Request) -> tuple[Any, list[str]]:
    """Return how often each row holds each word, as a sparse matrix, and the words. A trained model keeps its own."""
    from sklearn.feature_extraction.text import CountVectorizer  # It takes a second to import.

    name = quoted(frame.names[column])
    vectorizer = CountVectorizer(
        stop_words="english",
        min_df=2,
        max_features=request.max_words,
        vocabulary=request.known_features or None,
        dtype=np.float32,
    )
    texts = (unicodedata.normalize("NFKC", text) for text in frame.strings(column))
    try:
        counts = sparse.csr_array(vectorizer.fit_transform(texts))
    except ValueError as error:
        raise InputError(
            f"{frame.grid.name}: no word of the column {name} occurs in two rows, apart from English stop words."
        ) from error
    rule = "the model knows" if request.known_features else "are in two rows or more, without English stop words"
    note = f"Counted {counted(counts.shape[1], 'word')} of the column {name} that {rule}."
    if not request.known_features and counts.shape[1] == request.max_words:
        note += " They are the commonest; --max-words keeps more."
    if empty := int((np.diff(counts.indptr) == 0).sum()):
        note += f" None of them is in {counted(empty, 'row')}."
    frame.grid.notes.append(note)
    return counts, vectorizer.get_feature_names_out().tolist()
