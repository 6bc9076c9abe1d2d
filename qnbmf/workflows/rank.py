"""The choice of rank, from refits to resampled rows.

A part's *trust* is its stability if it is supported, and else 0. If no rank has a supported part, there is no
structure.

For groups, each supported part scores by how far its stability passes `STABLE`, or falls short of it, and a part that
is not supported only costs. The rank with the highest total is chosen.

Where parts fit cells, more of them do better even on unseen samples, since each gives every sample one more bit. A
bit spent on pure noise in d known features shrinks the squared error by at most the factor 4^(−1/d), so that is a
part's price. To keep the parts few enough to read it is at least 3%, except where most cells are missing and filling
them in is the point. What is left after paying is a rank's gain over a single part. Of the ranks up to the one that
gains most, the choice has the largest gain × √(mean trust). Rows that are sums of some parts get at most one more, for
what they all share: further bits would only be the binary digits of what is left.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from qnbmf.errors import InputError
from qnbmf.report.findings import RankChoice, RankTrial
from qnbmf.structure.kinds import GROUP_KINDS, summed_parts
from qnbmf.structure.stability import STABLE, stability
from qnbmf.workflows.survey import MOST_GROUPS, Survey

RANKS = (1, 2, 3, 4, 5, 6, 8, 10, 12, 16, 20, 24, MOST_GROUPS)
_FEWEST_SAMPLES = 8
_LEAST_PRICE = 0.03
_EXACT = 5e-3  # An error below this counts as none.
_UNSUPPORTED = 0.1  # The least that such a part costs a group's score.
_PATIENCE = 2  # The search ends after so many ranks in a row that do no better.
_FEW_GROUPS = 12  # But not before this: too few parts for the groups are unstable, which says nothing about more.


def choose_rank(survey: Survey, report: Callable[[RankTrial], Any] = id) -> RankChoice:
    """Try growing ranks, and choose one. `report` is called with each trial as it ends."""
    if survey.count < _FEWEST_SAMPLES:
        raise InputError(f"Choosing a rank takes {_FEWEST_SAMPLES} samples, and there are {survey.count}. Give --rank.")
    rows, for_groups = survey.refitter.rows, survey.kind in GROUP_KINDS
    known = max(1.0, float((~rows.isnan()).sum()) / len(rows))
    price = max(_LEAST_PRICE if known > rows.shape[1] / 2 else 0, 1 - 4 ** (-1 / known))
    trials: dict[int, RankTrial] = {}

    def attempt(rank: int) -> None:
        trials[rank] = try_rank(survey, rank)
        report(trials[rank])

    def cost(rank: int) -> float:
        if for_groups:
            return -_score(trials[rank]) if trials[rank].supported else math.inf
        return math.log(max(trials[rank].error, _EXACT)) - rank * math.log1p(-price)

    def best() -> int:
        return min(sorted(trials), key=cost)

    def worth(rank: int) -> float:
        return (cost(1) - cost(rank)) * math.sqrt(trials[rank].trust)

    # A part for every feature would be no summary of the cells. Groups may outnumber the features.
    most = min(survey.refitter.drawn // 2, MOST_GROUPS if for_groups else max(2, rows.shape[1] - 1))
    if not for_groups and (summed := summed_parts(rows.double().numpy())):
        most = min(most, summed + 1)
    for rank in (rank for rank in RANKS if rank <= most):
        attempt(rank)
        if sum(tried > best() for tried in trials) >= _PATIENCE and (rank >= _FEW_GROUPS or not for_groups):
            break
    while beside := [rank for rank in (best() - 1, best() + 1) if 1 <= rank <= most and rank not in trials]:
        attempt(beside[0])  # The steps of RANKS may have passed the best.

    has_structure = any(trial.supported for trial in trials.values())
    chosen = best() if for_groups else max((rank for rank in sorted(trials) if rank <= best()), key=worth)
    return RankChoice(
        rank=chosen if has_structure else 1,
        trials=tuple(trials[rank] for rank in sorted(trials)),
        closest=best(),
        price=None if for_groups else price,
        seeds=len(survey.refits(1)),
        trained=survey.refitter.drawn,
        held_out=len(rows) - survey.refitter.drawn,
        features=rows.shape[1],
        has_structure=has_structure,
    )


def try_rank(survey: Survey, rank: int) -> RankTrial:
    """Judge the parts of the refit that agrees best with the others."""
    refits = survey.refits(rank)
    codes = [refit.codes for refit in refits]
    stabilities = [stability(own, codes[:run] + codes[run + 1 :]) for run, own in enumerate(codes)]
    typical = int(np.argmax(np.mean(stabilities, axis=1)))
    parts = zip(stabilities[typical].tolist(), survey.support(codes[typical]).supported.tolist(), strict=True)
    return RankTrial(rank, float(np.median([refit.error for refit in refits])), tuple(parts))


def _score(trial: RankTrial) -> float:
    return sum(own - STABLE if supported else min(own - STABLE, 0) - _UNSUPPORTED for own, supported in trial.parts)
