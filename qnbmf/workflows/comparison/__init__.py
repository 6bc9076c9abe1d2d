"""Models × settings × seeds on identical splits: what `qnbmf compare` does."""

from qnbmf.workflows.comparison.plan import Plan
from qnbmf.workflows.comparison.results import Results
from qnbmf.workflows.comparison.sweep import compare

__all__ = ["Plan", "Results", "compare"]
