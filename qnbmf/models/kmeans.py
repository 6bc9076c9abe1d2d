"""k-means, with a circuit deciding which centre is nearest."""

from typing import Any, Literal

import torch
from torch import Tensor, nn

from qnbmf import distributed
from qnbmf.core.kmeans import Lloyd, by_size, plus_plus
from qnbmf.errors import InputError, check_at_least
from qnbmf.integration.paid import Stage
from qnbmf.models.base import Outputs
from qnbmf.models.circuit import CircuitModel
from qnbmf.models.epochs import EpochModel
from qnbmf.quantum import Exact
from qnbmf.qubo import derive_seed
from qnbmf.spending import Cost

_EXACT_STEPS = 30
_PATIENCE = 5  # Noisy centres never rest, so such a run ends after this many steps without a lower inertia.
_ROUNDING = 1e-20
_TIE = 1e-9  # Restarts whose inertias differ by less than this fraction of the total are equally good.


class QuantumKMeans(CircuitModel, EpochModel):
    """k-means clustering in which a quantum circuit decides which centre is nearest to each sample.

    This is Lloyd's algorithm as Khan, Awan and Vall-Llosera ran it (arXiv 1909.12183). Each step assigns every sample
    to its nearest centre, and moves each centre to the mean of its samples. The algorithm runs from several starts, and
    the model keeps the result with the lowest inertia, Σ‖sample − its centre‖². Training stops early once every start
    has converged. The training samples are held in memory.

    Clusters are numbered by size, and those of equal size by their first sample. If you give the starting centres, the
    clusters keep their order instead.

    Args:
        clusters: The number of clusters. By default, the number of classes in the data, or 8 if it has no labels.
        init: "k-means++" to choose the starting centres from the samples, or your own centres in the units of the data,
            shape (clusters, features).
        restarts: The number of starts from k-means++. With your own centres there is one start.
        steps: The number of steps in one epoch. By default 30 with the backend `Exact`, and 1 with any other.
        tolerance: A start has converged once the squared movements of its centres in one step add up to no more than
            this fraction of the features' mean variance.
    """

    takes_float64 = True  # A large common level, as of timestamps, would round the differences away.

    gains: Tensor  # For each restart, how far its inertia lies below Σ‖point‖²: now, and at best.
    stalls: Tensor  # For each restart, its steps without progress. `_PATIENCE` means that it is over.
    steps_taken: Tensor
    chosen: Tensor

    def __init__(
        self,
        clusters: int | None = None,
        init: Literal["k-means++"] | list[list[float]] = "k-means++",
        restarts: int = 4,
        steps: int | None = None,
        tolerance: float = 0.0,
        **settings: Any,
    ) -> None:
        super().__init__(**settings)
        check_at_least(1, clusters=clusters, restarts=restarts, steps=steps)
        check_at_least(0, tolerance=tolerance)
        if isinstance(init, str) and init != "k-means++":
            raise InputError(f'init must be "k-means++" or an array of centres, not {init!r}.')
        self.init = None if isinstance(init, str) else torch.as_tensor(init, dtype=torch.float64)
        self.clusters, self.tolerance = clusters, tolerance
        self.restarts = restarts if self.init is None else 1
        self.steps = steps or (_EXACT_STEPS if isinstance(self.backend, Exact) else 1)
        self.points: Tensor | None = None  # This process's training points, during a fit.
        self.labels: Tensor | None = None
        self.assigned: dict[int, Tensor] = {}  # For each restart, the clusters of `points` at its last step.

    @property
    def references(self) -> int:
        return self.clusters or (self.schema.classes or 8 if self.init is None else len(self.init))

    @property
    def best(self) -> int:
        """The number of the start with the lowest inertia, whose centres the model uses. The first wins a tie."""
        return int(self.chosen)

    @property
    def centres(self) -> Tensor:
        """The centres in the data's units, shape (clusters, features)."""
        return self.scaler.inverse(self.projection.inverse(self.runs.detach()[self.best]))

    @property
    def converged(self) -> bool:
        """Whether every start has converged."""
        return bool((self.stalls >= _PATIENCE).all())

    def cost(self, samples: int, stage: Stage) -> Cost:
        if stage == "training":
            return super().cost(samples, "evaluation") * (self.restarts * self.steps)
        return super().cost(samples, stage)

    def build(self) -> None:
        shape = (self.references, self.schema.features)
        if self.init is not None and (self.init.shape != shape or not self.init.isfinite().all()):
            raise InputError(f"init must hold finite centres of shape {shape}, and has shape {tuple(self.init.shape)}.")
        self.build_projection(self.schema.features)
        self.runs = nn.Parameter(torch.zeros(self.restarts, shape[0], self.projection.width, dtype=torch.float64))
        self.register_buffer("gains", torch.zeros(self.restarts, 2, dtype=torch.float64))
        self.register_buffer("stalls", torch.zeros(self.restarts, dtype=torch.int64))
        self.register_buffer("chosen", torch.tensor(0))
        self.register_buffer("steps_taken", torch.zeros(self.restarts, dtype=torch.int64))

    def infer(self, rows: Tensor) -> Outputs:
        """Return the cluster of each of `rows`, and its distance to every centre as the circuit gave it."""
        centres = self.runs.detach()[self.best]
        squares = self.backend.distances(self.method, self.projection(rows), centres, derive_seed(self.seed))
        unit = self.scaler.unit if self.method.name == "destructive_interference" else 1
        return {"clusters": squares.argmin(dim=1), "distances": squares.clamp_min(0).sqrt() * unit}

    def initialize(self) -> None:
        points = self._hold_training_data(fit=True)
        if self.init is not None:
            self.runs[0] = self.projection(self.scaler(self.init.to(self.device)))
        else:
            for restart in range(self.restarts):
                self.runs[restart] = plus_plus(points, self.references, derive_seed(self.seed, restart))

    def _hold_training_data(self, fit: bool) -> Tensor:
        batches = list(self.training_batches())
        count = sum(distributed.all_gather(sum(len(rows) for rows, _ in batches)))
        if count < self.references:
            raise InputError(f"{count} training samples cannot fill {self.references} clusters. Ask for fewer.")
        if fit:
            self.projection.fit([rows for rows, _ in batches])
        self.points = self.projection.whole([rows for rows, _ in batches])
        labels = [labels for _, labels in batches if labels is not None]
        self.labels, self.assigned = torch.cat(labels) if labels else None, {}
        self._squares = float(distributed.all_reduce(torch.linalg.vector_norm(self.points).square()))
        spread = self._squares / count - float(self.projection(self.projection.mean[None]).square().sum())
        self._rest = max(self.tolerance * spread / self.projection.width, _ROUNDING * self._squares / count)
        return self.points

    def on_train_start(self) -> None:
        self.points = None
        super().on_train_start()
        if self.points is None:
            self._hold_training_data(fit=False)
            if not self.trainer.ckpt_path:  # A trained model goes on, and the data may be new.
                self.stalls.zero_()
                self.gains.zero_()

    def on_train_end(self) -> None:
        self.points, self.labels, self.assigned = None, None, {}

    def learn(self, rows: Tensor, labels: Tensor | None, first: int) -> Outputs:
        return {}  # The points are held already.

    def update(self) -> None:
        for restart in range(self.restarts):
            self._advance(restart)
        self.chosen.copy_((self.gains[:, 0] >= self.gains[:, 0].max() - _TIE * self._squares).byte().argmax())
        inertia = max(0.0, self._squares - float(self.gains[self.best, 0]))
        self.metrics.add_ratio("inertia", inertia * self.scaler.unit**2, 1)
        if self.labels is not None and self.best in self.assigned:
            self.metrics.add_clusters(self.assigned[self.best], self.labels)
        self.trainer.should_stop |= self.converged

    def _advance(self, restart: int) -> None:
        assert self.points is not None
        run = Lloyd(self.points, self.runs[restart], self.method, self.backend)
        for _ in range(self.steps):
            if self.stalls[restart] >= _PATIENCE:
                break
            moved = run.step(derive_seed(self.seed, restart, int(self.steps_taken[restart])))
            record = float(self.gains[restart, 1])
            if moved <= self._rest:
                self.stalls[restart] = _PATIENCE
            elif not isinstance(self.backend, Exact):
                self.stalls[restart] = 0 if run.explained > record else self.stalls[restart] + 1
            self.steps_taken[restart] += 1
            self.gains[restart] = self.gains.new_tensor([run.explained, max(record, run.explained)])
            self.runs[restart], self.assigned[restart] = run.centres, run.clusters
        if self.init is None and run.steps:
            order = by_size(run.clusters, self.references)
            self.runs[restart], self.assigned[restart] = run.centres[order], order.argsort()[run.clusters]

    def score(self, rows: Tensor, labels: Tensor | None, outputs: Outputs) -> None:
        offsets = self.projection(rows) - self.runs.detach()[self.best][outputs["clusters"]]
        self.metrics.add_total("inertia", float(offsets.square().sum()) * self.scaler.unit**2)
        if labels is not None:
            self.metrics.add_clusters(outputs["clusters"], labels)
