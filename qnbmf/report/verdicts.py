"""Which parts to trust, as lines of a CSV file and as text for a terminal."""

from collections.abc import Iterator
from typing import Any

from qnbmf.report.annotations import Association
from qnbmf.report.findings import Findings
from qnbmf.report.formats import amount, percent
from qnbmf.report.spreadsheet import short
from qnbmf.structure.trust import TRUSTED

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
    if findings.beside_kmeans and not findings.usage.explains.exclusive:
        ours, theirs = (percent(max(0, 1 - own)) for own in findings.beside_kmeans)
        yield f"On equal terms, the parts explain {ours} and k-means {theirs}. --exclusive gives one part a row."


def _in_words(one: Association) -> str:
    if one.value is None:
        return f"({one.column}: {amount(one.inside)} on average, against {amount(one.outside)})"
    return f"({one.column} = {one.value}: {percent(one.inside)}, against {percent(one.outside)})"


def _printable(text: str) -> str:
    """Keep a name from breaking the line or steering the terminal."""
    text = "".join(character if character.isprintable() else " " for character in text)
    return text if len(text) <= _WIDEST_TEXT else text[: _WIDEST_TEXT - 1] + "…"
