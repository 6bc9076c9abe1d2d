"""Several annealers on the same QUBOs: what `qnbmf benchmark` does."""

from qnbmf.workflows.benchmark.measuring import benchmark
from qnbmf.workflows.benchmark.plan import Plan
from qnbmf.workflows.benchmark.results import Results

__all__ = ["Plan", "Results", "benchmark"]
