"""What `qnbmf predict` says of new samples beside the answers: fit.csv, reasons.csv and its report."""

import heapq
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from qnbmf import distributed
from qnbmf.chain import Outputs
from qnbmf.datamodules.samples import NewCategories
from qnbmf.datamodules.wording import writable
from qnbmf.familiarity import NO_REFERENCE
from qnbmf.predictor import Trained
from qnbmf.report.predictions import PredictionFiles, Tables, answers
from qnbmf.report.reasons import evidence_for_later_class, reason_table
from qnbmf.report.spreadsheet import short
from qnbmf.report.standalone import render_template
from qnbmf.report.unusual import EXPECTED, Tally

_FILES = {
    "predictions.csv": "Each sample's ID and its predicted class or cluster, with any probabilities.",
    "reasons.csv": "Each sample's ID, its predicted class and the runner-up, and the largest reasons for the choice.",
    "fit.csv": "Each sample's ID, how much of it is unexplained, and whether and why it is unusual.",
    "codes.csv": "Each sample's ID, and how much it uses each part.",
    "masks.npz": "For each photo's ID, whether each part is in each patch: an array (parts, rows, columns).",
    "unexplained.npz": "For each image's ID, how unlike the training images each place is: an array (rows, columns).",
}
_PURPLE = (200, 0, 220)  # Orange and blue stand for classes.
_LISTED_ROWS, _LISTED_IMAGES = 200, 60


@dataclass(frozen=True)
class _Card:
    """What the page shows of one sample. `lines` holds its row of each table, by file and by header."""

    unfamiliarity: float
    index: int
    name: str
    lines: dict[str, dict[str, Any]]
    pictures: dict[str, Tensor]


class Review:
    """Looks at new samples a batch at a time, and keeps the most unusual ones for the report.

    Args:
        model: The trained model.
        new_categories: What the reader found.
    """

    FILE = "report.html"

    def __init__(self, model: Trained, new_categories: Sequence[NewCategories] = ()) -> None:
        self.model, self.schema = model, model.schema
        self.tally = Tally(model, new_categories) if model.familiarity.is_fitted else None
        self._most = _LISTED_IMAGES if self.schema.is_image else _LISTED_ROWS
        self._cards: list[_Card] = []
        self._answers: Counter[Any] = Counter()
        self._count = 0

    def add(self, ids: Sequence[Any], indices: np.ndarray, samples: Tensor, outputs: Outputs) -> Tables:
        """Return all tables for a batch of `samples`, which have these `ids`, `indices` in the data and `outputs`."""
        tables, scores = answers(outputs, self.schema.class_names), torch.zeros(len(samples))
        values = self.model.inlet(samples, torch.device("cpu"))
        if "reasons" in outputs:
            tables["reasons.csv"] = reason_table(self.schema, values, outputs)
        if self.tally is not None:
            found = self.tally.add(self.model, values, outputs, indices)
            scores, causes = found.unfamiliarity, self.tally.causes(found, indices)
            columns = map(short, found.unexplained.tolist()), found.unusual.int().tolist(), map(short, scores.tolist())
            rows = [list(row) for row in zip(*columns, causes, strict=True)]
            tables["fit.csv"] = ["unexplained", "unusual", "unfamiliarity", "cause"], rows
        self._count += len(samples)
        self._answers.update(row[0] for row in tables.get("predictions.csv", ([], []))[1])
        grids: Outputs = {name: outputs[name] for name in ("error_maps", "pixel_errors") if name in outputs}
        if "evidence" in outputs:
            grids["evidence"] = evidence_for_later_class(outputs)
        for sample in scores.argsort(descending=True, stable=True)[: self._most].tolist():
            lines = {file: dict(zip(header, rows[sample], strict=True)) for file, (header, rows) in tables.items()}
            pictures = {name: own[sample].cpu().clone() for name, own in grids.items()}
            if self.schema.is_image:
                pictures["image"] = values[sample].to_dense().view(self.schema.shape).float().clone()
            self._cards.append(_Card(float(scores[sample]), int(indices[sample]), str(ids[sample]), lines, pictures))
        self._keep(self._cards)
        return tables

    def _keep(self, cards: list[_Card]) -> None:
        self._cards = heapq.nsmallest(self._most, cards, key=lambda card: (-card.unfamiliarity, card.index))

    def finish(self, files: PredictionFiles, source: str = "New samples", notes: Sequence[str] = ()) -> None:
        """Add the report on all processes' samples to the `files`. `source` names the data, and `notes` its reading."""
        if distributed.world_size() > 1:
            self._join()
        if distributed.rank() == 0:
            title = writable(Path(source).name)
            (files.stage / self.FILE).write_text(self._page(title or source, notes, files.names), "utf-8")
        files.names.append(self.FILE)

    def _join(self) -> None:
        everyones = distributed.all_gather((self.tally, self._cards, self._answers, self._count))
        tallies, cards, counters, counts = zip(*everyones, strict=True)
        self.tally = tallies[0] and tallies[0].joined(tallies[1:])
        self._keep([card for theirs in cards for card in theirs])
        self._answers, self._count = sum(counters, Counter()), sum(counts)

    @property
    def findings(self) -> list[str]:
        """Sentences on the unusual samples."""
        return [NO_REFERENCE] if self.tally is None else [self.tally.summary, *self.tally.column_notes()]

    def _page(self, title: str, notes: Sequence[str], files: list[str]) -> str:
        cautions = [column.sentence for column in self.tally.new_categories] if self.tally else []
        return render_template(
            "new_samples.html",
            title=title,
            notes=[note for note in notes if note not in cautions],
            count=self._count,
            tally=self.tally,
            expected=EXPECTED,
            cautions=self.findings[1 if self.tally else 0 :] + cautions,
            classes=self.schema.class_names,
            answers=self._answers.most_common(),
            has_classes=any("prediction" in card.lines.get("predictions.csv", {}) for card in self._cards),
            cards=[(card, self._picture_uris(card)) for card in self._cards],
            files={file: summary for file, summary in _FILES.items() if file in files},
        )

    def _picture_uris(self, card: _Card) -> dict[str, str]:
        if not card.pictures:
            return {}
        from qnbmf.report import pictures  # Its libraries are slow to import.

        image = card.pictures["image"].nan_to_num()
        if not self.schema.unit_pixels:
            image = (image - image.min().clamp_max(0)) / (image.max() - image.min().clamp_max(0)).clamp_min(1e-30)
        uris = {"image": pictures.data_uri(pictures.tiles(image.numpy(), image.shape, 1.0)[0], 224)}
        if (errors := card.pictures.get("error_maps")) is not None:
            # On one scale with the threshold, so that an ordinary image stays pale.
            heat = (errors - errors.median()).clamp_min(0)
            peak = max(0.0, float(self.model.familiarity.threshold.cpu() - errors.median()))
            uris["errors"] = pictures.evidence_layer(heat.square(), peak**2, _PURPLE)
        if "pixel_errors" in card.pictures:
            uris["errors"] = pictures.evidence_layer(card.pictures["pixel_errors"], colour=_PURPLE)
        if "evidence" in card.pictures:
            uris["evidence"] = pictures.evidence_layer(card.pictures["evidence"])
        return uris
