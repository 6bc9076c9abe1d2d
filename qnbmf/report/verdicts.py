"""Which parts to trust, and what to try if there are none: as lines of a CSV file, and as text."""

from collections.abc import Iterator
from typing import Any

from qnbmf.report.annotations import Association
from qnbmf.report.findings import Findings
from qnbmf.report.formats import apart, percent
from qnbmf.report.spreadsheet import short
from qnbmf.structure.stability import STABLE
from qnbmf.structure.trust import NO_EDGE, TOO_FEW, TRUSTED

_MOST_LINES, _WIDEST_TEXT = 40, 100


def trust_lines(findings: Findings) -> Iterator[list[Any]]:
    """Yield the header and the lines of trust.csv."""
    trust = findings.trust
    assert trust is not None
    yield ["part", "title", "samples", "stability", "supported", "verdict", "tie", "bar", "valley"]
    for part, verdict in enumerate(trust.verdicts):
        figures = findings.usage.sizes[part], round(float(trust.stability[part]), 3), int(trust.supported[part])
        ties = (
            round(float(tie), 4) for tie in (trust.support.scores[part], trust.support.threshold, trust.valleys[part])
        )
        yield [f"part_{part}", findings.titles[part] if findings.titles else "", *figures, verdict, *ties]


def association_lines(findings: Findings) -> Iterator[list[Any]]:
    """Yield the header and the lines of annotations.csv."""
    yield ["part", "column", "value", "inside", "outside", "p_value"]
    for part, found in enumerate(findings.associations):
        for one in found:
            figures = map(short, (one.inside, one.outside, one.p_value))
            yield [f"part_{part}", one.column, one.value or "", *figures]


def terminal_lines(findings: Findings) -> Iterator[str]:
    """Yield a table of the first parts, and a line that sums up all."""
    trust = findings.trust
    assert trust is not None
    verdicts = trust.verdicts
    yield f"{'part':>4}{'samples':>10}{'stability':>11}  {'verdict':<23}{'title' if findings.titles else ''}".rstrip()
    for part, verdict in enumerate(verdicts[:_MOST_LINES]):
        figures = f"{part:>4}{findings.usage.sizes[part]:>10,}{trust.stability[part]:>11.2f}  {verdict:<23}"
        yield (figures + _printable(findings.titles[part] if findings.titles else "")).rstrip()
        for one in findings.associations[part][:1] if findings.associations else ():
            yield " " * len(figures) + _printable(_in_words(one))
    if len(verdicts) > _MOST_LINES:
        yield f"These are {_MOST_LINES} of {len(verdicts)} parts. trust.csv has all."
    if supported := int(trust.supported.sum()):
        trusted = verdicts.count(TRUSTED)
        yield f"Better than chance: {supported} of {len(verdicts)}. Trusted, as stable and distinct groups: {trusted}."
    else:
        yield "No part is better than chance: its columns go together no more than shuffled columns do."
    yield from next_steps(findings)
    if findings.beside_kmeans and not findings.usage.explains.exclusive:
        ours, theirs = (percent(max(0, 1 - own)) for own in findings.beside_kmeans)
        yield f"In a like-for-like test, the parts explain {ours} and as many k-means clusters {theirs}."


def next_steps(findings: Findings) -> list[str]:
    """Return what to try if no part is trusted: a piece of advice for each reason."""
    trust, noun, steps = findings.trust, findings.noun, []
    if trust is None or TRUSTED in trust.verdicts:
        return []
    if TOO_FEW in trust.verdicts:
        steps.append(f"Some parts have or lack too few {noun}s to be judged. Add {noun}s, or ask for a smaller --rank.")
    if not trust.supported.any():
        advice = "Check that the images are aligned, or name a --backbone, whose parts can move."
        if not findings.shows_images:
            advice = "Set aside columns that do not bear on your question with --ignore, or try another --kind."
        return [*steps, advice]
    if (trust.stability < STABLE).any() and len(trust.verdicts) > 1:
        trials = findings.rank_choice.ranking if findings.rank_choice else []
        stable = [own.rank for own in trials if own.rank < len(trust.verdicts) and own.stability >= STABLE]
        advice = f"try --rank {stable[0]}, whose parts were stable" if stable else "try a smaller --rank"
        steps.append(f"Some parts change from one fit to the next. For fewer and steadier ones, {advice}.")
    if NO_EDGE in trust.verdicts:
        advice = "" if findings.usage.explains.exclusive else f" To put each {noun} into one group, try --exclusive."
        steps.append(f"A part with no clear edge still shows what goes together, but is a matter of degree.{advice}")
    return steps


def _in_words(one: Association) -> str:
    inside, outside = apart(one.inside, one.outside, one.value is not None)
    if one.value is None:
        return f"({one.column}: {inside} on average, against {outside} in the rest)"
    return f"({one.column} = {one.value}: {inside}, against {outside} in the rest)"


def _printable(text: str) -> str:
    """Keep a name from breaking the line or steering the terminal."""
    text = "".join(character if character.isprintable() else " " for character in text)
    return text if len(text) <= _WIDEST_TEXT else text[: _WIDEST_TEXT - 1] + "…"
