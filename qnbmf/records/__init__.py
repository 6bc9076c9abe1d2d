"""Open the record of an annealer's answers, and compute success probabilities, gaps and times to solution."""

from qnbmf.records.analysis import Analysis
from qnbmf.records.record import Record

__all__ = ["Analysis", "Record"]
