"""The choice of rank, from refits to resampled rows.

More parts always explain more, but beyond some number refits no longer find the same ones, or they are no better than
chance. So each rank gets a score, and the highest wins:

    score = explained × reliability × 0.99^rank

*Explained* is the fraction of the variation that the parts explain in held-out rows. *Reliability* rises from 0 to 1 as
the parts' mean stability rises from ½ to 1, where a part that is no better than chance counts as 0.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from qnbmf.errors import InputError
from qnbmf.report.findings import RankChoice, RankTrial
from qnbmf.structure.stability import stability
from qnbmf.workflows.survey import REFITS, Survey

RANKS = (1, 2, 3, 4, 5, 6, 8, 10, 12, 16, 20, 24, 32)

_FEWEST_SAMPLES = 8
_PRICE = 0.01  # Of a part, so that one which adds next to nothing is left out.
_PATIENCE = 3  # The search ends after so many ranks in a row that do no better.
_ITEMS_IN_A_PART = 4
_FEW_PARTS = 8  # But not before this: too few parts for the groups are unstable, which says nothing about more.


def choose_rank(survey: Survey, say: Callable[[str], Any] = len) -> RankChoice:
    """Try growing ranks, and choose the lowest of those with the highest score. `say` is told of each as it ends."""
    if survey.count < _FEWEST_SAMPLES:
        raise InputError(f"Choosing a rank takes {_FEWEST_SAMPLES} samples, and there are {survey.count}. Give --rank.")
    trials: dict[int, RankTrial] = {}

    def attempt(rank: int) -> None:
        trials[rank] = trial = _trial(survey, rank)
        figures = f"{1 - trial.error:.0%} explained, reliability {trial.reliability:.2f}"
        say(f"rank {rank:>2}: score {trial.score:.2g} ({figures})")

    def best() -> int:
        return max(sorted(trials), key=lambda rank: trials[rank].score)

    most = min(survey.drawn // 2, RANKS[-1])
    if survey.kind == "baskets":  # Every column has the same variance there, so even a part of one column would pay.
        most = min(most, max(_FEW_PARTS, survey.rows.shape[1] // _ITEMS_IN_A_PART))
    for rank in (rank for rank in RANKS if rank <= most):
        attempt(rank)
        if sum(tried > best() for tried in trials) >= _PATIENCE and rank >= _FEW_PARTS:
            break
    while beside := [rank for rank in (best() - 1, best() + 1) if 1 <= rank <= most and rank not in trials]:
        attempt(beside[0])  # The steps of RANKS may have passed the best.

    sizes = survey.drawn, len(survey.rows) - survey.drawn, survey.rows.shape[1]
    choice = RankChoice(best(), tuple(trials[rank] for rank in sorted(trials)), REFITS, *sizes, most)
    say(f"Chose rank {choice.rank}." if choice.has_structure else "Found no structure. Going on with one part.")
    return choice


def _trial(survey: Survey, rank: int) -> RankTrial:
    """Judge the parts of the refit that agrees best with the others."""
    codes = [refit.codes for refit in survey.refits(rank)]
    others = [codes[:run] + codes[run + 1 :] for run in range(len(codes))]
    typical = int(np.argmax([stability(*pair).mean().round(9) for pair in zip(codes, others, strict=True)]))
    trust = survey.trust(codes[typical], others[typical])
    error = float(np.median([refit.unexplained for refit in survey.refits(rank)]))
    reliability = max(0.0, 2 * float((trust.stability * trust.supported).mean()) - 1)
    score = max(0.0, 1 - error) * reliability * (1 - _PRICE) ** rank
    # Two digits are all that five refits can tell, and so rounding never decides between ranks.
    rounded = float(f"{score:.2g}")
    return RankTrial(rank, error, float(trust.stability.mean()), int(trust.supported.sum()), reliability, rounded)
