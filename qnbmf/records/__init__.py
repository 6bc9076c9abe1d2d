"""The record of a run's calls, and what can be worked out from it without paying again."""

from qnbmf.records.analysis import Analysis
from qnbmf.records.record import Record

__all__ = ["Analysis", "Record"]
