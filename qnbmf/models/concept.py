"""Binary parts on the features of a pretrained network, and a classifier of photos on those."""

import contextlib
from collections.abc import Iterator
from typing import Any

import torch
from lightning.pytorch.cli import OptimizerCallable
from torch import Tensor, nn
from torch.nn import functional

from qnbmf import checkpoints, distributed
from qnbmf.annealers import Annealer, GreedyAnnealer
from qnbmf.core import Batch, streams
from qnbmf.core.linear import fit_linear, part_prior
from qnbmf.core.state import Start
from qnbmf.errors import InputError, check_at_least
from qnbmf.integration.batches import unpack
from qnbmf.integration.paid import Stage
from qnbmf.models.base import Outputs, inference
from qnbmf.models.drawn import DrawnNBMF
from qnbmf.models.explains import Explains, contest
from qnbmf.optim import CoordinateDescent
from qnbmf.preprocessing.backbones import DEFAULT_BACKBONE, DEFAULT_SIDE, Backbone, name_and_weights
from qnbmf.preprocessing.scaling import Scaler, Scaling
from qnbmf.progress import activity
from qnbmf.schema import CHANNELS, Schema

_TOKENS_AT_ONCE = 2**12
_DRAW = 3  # A stream of random numbers.
_PIXEL_SLACK = 0.5  # Resampling and noise may take a pixel this far outside 0 to 1.


class ConceptNBMF(DrawnNBMF):
    """Gives each patch token of a frozen backbone a binary code, and reads the class from the area of each part.

    Tokens are centred on the training mean and brought to length 1. Signed parts are learnt from a draw of them,
    without labels. An image's `features` are the square roots of the fractions of it that parts cover, and its class
    scores are linear in those. Outputs are "probabilities", if the data has classes, and as "codes" the fractions.
    `Trainer.predict` adds the `masks`.

    A token's *saliency* is its cosine with the image's summary token, standardised within the image. It steers the
    draw and the read-out's prior toward the subject of the photos, and plays no part once the model is trained.

    Args:
        backbone: The name of a timm model, a file with the default one's weights, an `nn.Module` or a `Backbone`. A
            checkpoint holds no backbone: only its name, and a digest that it must match.
        weights: A local file of weights for the named backbone, in place of a download.
        side: The backbone sees each image stretched to a square of this side.
        annealer: As in `NBMF`, but `GreedyAnnealer()` by default, since there is a QUBO for every token.
        scaling: Must bring pixels to run from 0 to 1. "auto" leaves them alone if the schema says that they do, and is
            else "max".
        tokens_per_epoch: The size of the draw.
        shrink: Multiplies the first parts. A token then takes more of them, which keeps more of its detail.
        focus: A token is drawn, and a part's weights may grow, in proportion to exp(focus × saliency).
        ridge: The read-out's penalty.
        classify: Whether to fit a read-out, if the data has classes.
    """

    needs_labels = False

    mean: Tensor  # Of the training tokens.
    read_out: Tensor  # Shape (rank, classes). NaN while it does not belong to the basis.

    def __init__(
        self,
        rank: int = 256,
        backbone: Any = DEFAULT_BACKBONE,  # Any, so that a config cannot name a class to import.
        weights: str | None = None,
        side: int = DEFAULT_SIDE,
        annealer: Annealer | None = None,
        optimizer: OptimizerCallable = CoordinateDescent,
        alpha: float = 1.0,
        sparsity: float = 0.015,
        start: Start = "kmeans",
        steps: int = 2,
        signed: bool = True,
        scaling: Scaling = "auto",
        tokens_per_epoch: int = 12_000,
        shrink: float = 0.3,
        focus: float = 0.4,
        ridge: float = 0.4,
        classify: bool = True,
        **settings: Any,
    ) -> None:
        check_at_least(1, side=side, tokens_per_epoch=tokens_per_epoch)
        check_at_least(0, focus=focus)
        check_at_least(1e-6, shrink=shrink, ridge=ridge)
        network = backbone
        # Lightning saves these three variables as hyperparameters, so they must be plain data.
        if isinstance(network, Backbone):
            backbone, weights, side = network.source, network.weights, network.side
        elif isinstance(network, nn.Module):
            backbone = None
        elif network is None:
            raise InputError("ConceptNBMF needs a backbone. If it was trained on a module, pass backbone=that module.")
        else:
            backbone, weights = name_and_weights(network, weights)
        annealer = GreedyAnnealer() if annealer is None else annealer
        super().__init__(
            rank,
            annealer=annealer,
            optimizer=optimizer,
            alpha=alpha,
            sparsity=sparsity,
            start=start,
            steps=steps,
            signed=signed,
            scaling=scaling,
            **settings,
        )
        self.backbone = network if isinstance(network, Backbone) else Backbone(network, weights, side)
        self.tokens_per_epoch, self.shrink, self.focus = tokens_per_epoch, shrink, focus
        self.ridge, self.classify = ridge, classify
        self._cells = self.backbone.grid[0] * self.backbone.grid[1]
        self._at_once = max(1, _TOKENS_AT_ONCE // self._cells)
        self._fit = contextlib.ExitStack()
        self._drawn: Tensor | None = None  # This process's tokens of the draw, during a fit.

    @property
    def part_schema(self) -> Schema:
        """The form of one part, which is that of a token."""
        return Schema((self.width,))

    @property
    def width(self) -> int:
        return self.backbone.width

    @property
    def parts(self) -> Tensor:
        """Shape (rank, width of a token)."""
        return self.basis.detach()

    @property
    def class_weights(self) -> Tensor:
        """What one unit of each of the `features` adds to each class's logit, shape (rank, classes)."""
        if not self.needs_labels:
            raise InputError("This ConceptNBMF was trained without classes. It has parts and masks, and no decisions.")
        if self.read_out.isnan().any():
            raise self._no_read_out()
        return self.read_out * self.calibration.inverse_temperature

    @staticmethod
    def features(areas: Tensor) -> Tensor:
        """Return what the read-out sees, in float64, for `areas`: the fractions of images that the parts cover."""
        return areas.double().sqrt()

    @torch.no_grad()
    def masks(self, samples: Tensor) -> Tensor:
        """Return whether each part is in each cell of the backbone's grid, shape (samples, rank, rows, columns)."""
        with inference(self):
            return self._masks(self.rows(samples))

    @torch.no_grad()
    def explain(self, samples: Tensor, rivals: Tensor | None = None) -> Outputs:
        """Divide each image's margin, the log of its likeliest class's probability over the runner-up's, among parts.

        Args:
            samples: A batch.
            rivals: For each sample, a class to take the runner-up's place, such as the true one.

        Returns:
            "predicted" and "rival", the two classes; "margin"; "bias", which depends on the two classes alone;
            "contributions" (samples, rank), by part, which add up to the margin less the bias; "evidence" (samples,
            rows, columns), the same by cell; "masks"; and the usual outputs.
        """
        masks, weights = self.masks(samples), self.class_weights.double()
        outputs = self._outputs(masks)
        features = self.features(outputs["codes"])
        predicted, rival, margin = contest(self._logits(features), rivals)
        contributions = features * (weights.T[predicted] - weights.T[rival])
        by_cell = contributions / masks.sum(dim=(2, 3)).clamp_min(1)
        return outputs | {
            "predicted": predicted,
            "rival": rival,
            "margin": margin,
            "bias": self.calibration.bias[predicted].double() - self.calibration.bias[rival],
            "contributions": contributions,
            "evidence": torch.einsum("nk,nkrc->nrc", by_cell, masks.double()),
            "masks": masks,
        }

    def infer(self, rows: Tensor) -> Outputs:
        return self._outputs(self._masks(rows))

    def predict_step(self, batch: Any, batch_idx: int = 0, dataloader_idx: int = 0) -> Outputs:
        samples, _ = unpack(batch)
        self._note_batch(batch_idx, len(samples))
        masks = self.masks(samples)
        return self._outputs(masks) | {"masks": masks}

    @property
    def explains(self) -> Explains:
        if not self.needs_labels:
            return Explains(samples=False)
        return Explains(samples=False, decisions="by_part", class_weights=self.class_weights)

    def _outputs(self, masks: Tensor) -> Outputs:
        areas = masks.sum(dim=(2, 3)).to(self.basis.dtype) / self._cells
        if not self.needs_labels:
            return {"codes": areas}
        return {"codes": areas, "probabilities": self._logits(self.features(areas)).softmax(dim=1).to(areas.dtype)}

    def _logits(self, features: Tensor) -> Tensor:
        return features @ self.class_weights.double() + self.calibration.bias

    def _masks(self, rows: Tensor) -> Tensor:
        return torch.cat([codes.bool() for _, codes in self._coded(rows)]).mT.unflatten(2, self.backbone.grid)

    def _coded(self, rows: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
        """Yield the tokens of a few images at a time, and their codes, shape (images, cells, rank)."""
        for index, some in enumerate(rows.split(self._at_once)):
            tokens = self._tokens(some)
            sources = index * self._at_once + torch.arange(len(some)).repeat_interleave(self._cells)
            codes = self.solve(self._unit(tokens[:, 1:].flatten(0, 1)), sources=sources).codes
            yield tokens, codes.view(len(some), self._cells, self.rank)

    def _tokens(self, rows: Tensor) -> Tensor:
        low, high = torch.aminmax(rows) if len(rows) else (0, 0)
        if low < -_PIXEL_SLACK or high > 1 + _PIXEL_SLACK:
            raise InputError(
                f"A backbone takes pixels from 0 to 1, and scaled, these run from {low:g} to {high:g}. Give them in "
                "the units of training, and leave out any Normalize transform."
            )
        return self.backbone(rows.unflatten(1, self.schema.shape)).to(self.basis.dtype)

    def _unit(self, tokens: Tensor) -> Tensor:
        return functional.normalize(tokens - self.mean, dim=1)

    def build(self) -> None:
        if not self.schema.is_image or self.schema.shape[0] not in CHANNELS:
            raise InputError(f"ConceptNBMF takes images of 1, 3 or 4 channels, not of shape {self.schema.shape}.")
        self.needs_labels = self.classify and self.schema.classes > 1  # type: ignore[misc]
        if self.scaling == "auto" and self.schema.unit_pixels:
            self.scaler = Scaler("none", self.schema)
        super().build()
        self.register_buffer("mean", torch.zeros(self.width))
        self.register_buffer("read_out", torch.full((self.rank, self.schema.classes), torch.nan))

    def on_fit_start(self) -> None:
        super().on_fit_start()
        self._fit.close()  # An earlier fit may have failed.
        self._fit.enter_context(self.backbone.caching())
        self._drawn = None

    def on_fit_end(self) -> None:
        super().on_fit_end()
        self._fit.close()
        self._drawn = None

    @property
    def _draw_size(self) -> int:
        return min(self.tokens_per_epoch, self.training_data.total * self._cells)

    def _draw(self) -> Tensor:
        """Pass the training images through the backbone, and draw the tokens. Return the mean of all of them."""
        sums, drawn, total = self.mean.new_zeros(self.width, dtype=torch.float64), [], self.training_data.total
        for rows, _, first in self.indexed_batches():
            for index, row in enumerate(rows.split(self._at_once)):
                start = first + index * self._at_once
                with activity(f"Computing features: image {start:,} of {total:,}"):
                    tokens = self._tokens(row)
                sums += tokens[:, 1:].sum(dim=(0, 1), dtype=torch.float64)
                chances = (self.focus * _saliency(tokens)).softmax(dim=1)
                shifts = streams.uniform(start, (len(row), 1), self.seed, _DRAW).to(self.device)
                for image, (own, edges, shift) in enumerate(
                    zip(tokens, chances.cumsum(dim=1), shifts, strict=True), start
                ):
                    count = self._drawn_before(image + 1) - self._drawn_before(image)
                    points = (torch.arange(count, device=self.device) + shift) / count  # Systematic sampling.
                    drawn.append(own[1 + torch.searchsorted(edges[:-1], points)])
        self._drawn = torch.cat([self.mean.new_zeros(0, self.width), *drawn])
        return distributed.all_reduce(sums) / max(1, total * self._cells)

    def initialize(self) -> None:
        self.mean.copy_(self._draw())
        super().initialize()
        self.basis.mul_(self.shrink)
        self.read_out_is_stale = self.needs_labels

    def on_train_epoch_start(self) -> None:
        if self._drawn is None:  # A trained model goes on.
            self._draw()
        super().on_train_epoch_start()

    def training_batch(self, rows: Tensor, labels: Tensor | None, first: int) -> Batch:
        assert self._drawn is not None
        ends = torch.tensor([self._drawn_before(index) for index in range(first, first + len(rows) + 1)])
        start, stop = (ends[[0, -1]] - self._drawn_before(self.training_data.first)).tolist()
        sources = torch.arange(first, first + len(rows)).repeat_interleave(ends.diff())
        tokens = self._unit(self._drawn[start:stop])
        return Batch(tokens, int(ends[0]), sources=sources[: len(tokens)])

    def update(self) -> None:
        super().update()
        self.read_out.fill_(torch.nan)

    def fit_read_out(self) -> tuple[Tensor, Tensor]:
        counts, labels = [self.mean.new_zeros(0, self.rank)], [torch.zeros(0, dtype=torch.int64, device=self.device)]
        saliency = self.mean.new_zeros(self.rank, dtype=torch.float64)
        with activity("Fitting the read-out"):
            for rows, own in self.training_batches():
                labels.append(own)  # type: ignore[arg-type]
                for tokens, codes in self._coded(rows):
                    counts.append(codes.sum(dim=1, dtype=self.mean.dtype))
                    saliency += _saliency(tokens).flatten() @ codes.flatten(0, 1).double()
        cells, classes = (distributed.joined(torch.cat(pieces)) for pieces in (counts, labels))
        saliency = distributed.all_reduce(saliency).cpu() / cells.sum(dim=0).clamp_min(1)
        features, targets = (
            self.features(cells / self._cells),
            functional.one_hot(classes, self.schema.classes).double(),
        )
        prior = part_prior(features, self.parts.double().cpu() * (self.focus * saliency).exp()[:, None])
        groups = self.training_data.groups(self.seed).cpu()
        weights, held_out = fit_linear(features, targets - targets.mean(dim=0), prior, self.ridge, groups)
        self.read_out.copy_(weights)
        return held_out, classes

    def qubo_counts(self, samples: int, stage: Stage) -> list[int]:
        if stage == "training":
            return [self._drawn_before(samples)]
        if stage == "read-out" and not self.needs_labels:
            return []
        whole, rest = divmod(samples, self._at_once)
        return [images * self._cells for images in [self._at_once] * whole + [rest]]

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_save_checkpoint(checkpoint)
        checkpoint["qnbmf"]["backbone"] = {"name": self.backbone.name, "sha256": self.backbone.digest}

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        saved = checkpoints.record(checkpoint).get("backbone")
        if saved and saved["sha256"] != self.backbone.digest:
            raise InputError(
                f"The model was trained on the backbone {saved['name']} with the digest {saved['sha256'][:12]}, and "
                f"this {self.backbone.name} has other weights ({self.backbone.digest[:12]}). Use those that it had."
            )
        super().on_load_checkpoint(checkpoint)


def _saliency(tokens: Tensor) -> Tensor:
    """Return each cell's cosine with its image's summary, standardised within the image, in float64."""
    cosines = ((tokens[:, 1:] @ tokens[:, :1].mT)[..., 0] / tokens[:, 1:].norm(dim=2).clamp_min(1e-12)).double()
    cosines -= cosines.mean(dim=1, keepdim=True)
    return cosines / cosines.square().mean(dim=1, keepdim=True).sqrt().clamp_min(1e-12)
