"""From a table to its clusters, their centres, and a report beside scikit-learn's k-means."""

import warnings
from array import array
from pathlib import Path
from typing import Any

import numpy as np
import torch
from lightning.pytorch import Callback
from numpy.typing import NDArray
from scipy import sparse
from scipy.optimize import linear_sum_assignment
from sklearn import metrics
from sklearn.cluster import KMeans
from sklearn.exceptions import ConvergenceWarning

from qnbmf.datamodules import DataModule
from qnbmf.datamodules.samples import Samples
from qnbmf.datamodules.wording import counted, listed
from qnbmf.errors import InputError
from qnbmf.integration.records import RecordCalls
from qnbmf.metrics import cluster_scores
from qnbmf.models.kmeans import QuantumKMeans
from qnbmf.preprocessing import outliers
from qnbmf.progress import activity
from qnbmf.quantum import Backend, Exact, Shots
from qnbmf.report.cluster_page import Clustering, ClusterScore, cluster_means, render_clusters
from qnbmf.report.parts import feature_names
from qnbmf.report.spreadsheet import write_csv
from qnbmf.schema import Schema
from qnbmf.workflows.comparison.callbacks import FinalCheckpoint
from qnbmf.workflows.fitting import batches, labels_of, outlier_notes, running
from qnbmf.workflows.folder import staged
from qnbmf.workflows.job import Job, write_config
from qnbmf.workflows.recipes import Recipe

MAX_CLUSTERS = 1000
MAX_CELLS = 50_000_000  # The points are held in memory, as float64.
_BASELINE_STARTS = 10
_TOLERANCE = 1e-4  # scikit-learn's too.
_SAMPLED = 3000  # The silhouette and the figures take at most this many samples.


def cluster(job: Job, backend: Backend, asked: dict[str, Any]) -> Clustering:
    """Cluster the job's data on `backend`, and write the result.

    `asked` holds arguments of `QuantumKMeans` as a config has them, with None for those that are left to us.
    """
    data: Any = job.data
    data.allow_negative = True
    notes = job.read() + job.use_training_split("clustered")
    schema, samples, told = data.schema, data.splits["train"], len(notes)
    _check(schema, samples, asked["clusters"])
    values = torch.cat(list(batches(samples.exact()))).flatten(1)
    scaling = _fitting_scaling(schema, samples, values) if job.request.scaling == "auto" else job.request.scaling
    restarts, epochs = _effort(backend)
    arguments: dict[str, Any] = {"restarts": restarts, "tolerance": _TOLERANCE, "scaling": scaling, "seed": data.seed}
    arguments |= {name: value for name, value in asked.items() if value is not None}
    recipe = Recipe(QuantumKMeans, arguments, job.request.epochs or epochs, device=job.request.device)
    model: Any = recipe.build(backend=backend)
    if model.meter:
        model.meter.option = "--backend"
        job.say("After training, assigning the samples takes the circuits of one more step, from the same budget.")

    with staged(job.out, job.overwrite) as folder:
        clusters = _train_and_assign(model, data, recipe, folder)
        values = outliers.clamped(values, model.scaler.limits)  # Or one outlier would move a centre.
        with activity("Running scikit-learn's k-means"):
            result = _compared(job.title, model, samples, values, clusters)
        result.notes.extend([*notes, *outlier_notes(model, samples), *_remarks(model, result, recipe.epochs)])
        for note in result.notes[told:]:
            job.say(note)
        with activity("Writing the report"):
            _write_tables(folder, result, samples.names.tolist())
            write_config(folder / "config.yaml", recipe, data, {})
            (folder / "report.html").write_text(render_clusters(result), "utf-8")
    return result


class _Assignments(Callback):
    """Keeps each sample's cluster, and not its distance to every centre."""

    def __init__(self) -> None:
        self.clusters = array("q")

    def on_predict_batch_end(
        self, trainer: Any, model: Any, outputs: Any, batch: Any, batch_idx: int, dataloader_idx: int = 0
    ) -> None:
        self.clusters.extend(outputs["clusters"].tolist())


def _train_and_assign(model: QuantumKMeans, data: DataModule, recipe: Recipe, folder: Path) -> NDArray[np.int64]:
    """Return each sample's cluster, and leave the checkpoint and any record of paid calls in `folder`."""
    recording, assigned = RecordCalls(folder), _Assignments()
    saving = {"callbacks": [recording, FinalCheckpoint(folder)], "enable_checkpointing": True, "limit_val_batches": 0}
    with activity("Moving the centres"), running(recipe.device, max_epochs=recipe.epochs, **saving) as trainer:
        trainer.fit(model, datamodule=data)
    with activity("Assigning the samples"), running(recipe.device, callbacks=[recording, assigned]) as trainer:
        trainer.predict(model.eval(), datamodule=data, return_predictions=False)
    return np.array(assigned.clusters)


def _check(schema: Schema, samples: Samples, clusters: int) -> None:
    if clusters > MAX_CLUSTERS:
        raise InputError(f"--clusters can be at most {MAX_CLUSTERS:,}, not {clusters:,}.")
    if len(samples) * schema.features > MAX_CELLS:
        raise InputError(
            f"{len(samples):,} samples of {schema.features:,} features are more than the {MAX_CELLS:,} cells that "
            "k-means holds in memory. Cluster some of the samples, and give the rest to `qnbmf predict`."
        )
    if schema.has_missing:
        gaps = torch.stack([batch.flatten(1).isnan().any(dim=0) for batch in batches(samples)]).any(dim=0)
        if names := [name for name, gap in zip(feature_names(schema), gaps.tolist(), strict=True) if gap]:
            raise InputError(
                f"A distance needs every cell, and some are missing in {listed(names)}. Fill them, or set those "
                "columns aside with --ignore. `qnbmf factorize` takes missing cells, and guesses them."
            )


def _fitting_scaling(schema: Schema, samples: Samples, values: torch.Tensor) -> str:
    """Standardize the columns, unless they share a scale: there, that would let the rarely used ones decide."""
    lows, highs = values.aminmax(dim=0)
    lows, highs = lows[lows < highs], highs[lows < highs]
    share_a_range = not len(lows) or ((lows == lows.min()) & (highs == highs.max())).double().mean() >= 0.5
    return "none" if schema.is_image or sparse.issparse(samples.data) or share_a_range else "standard"


def _effort(backend: Backend) -> tuple[int, int]:
    """Return the restarts and the most epochs that `backend` can afford."""
    if isinstance(backend, Exact):
        return _BASELINE_STARTS, 10
    return (4, 50) if isinstance(backend, Shots) and not backend.meter else (1, 10)


def _compared(
    title: str, model: QuantumKMeans, samples: Samples, values: torch.Tensor, clusters: NDArray[np.int64]
) -> Clustering:
    """Run scikit-learn's k-means on the points that the circuits compared, and score both."""
    points = model.projection(model.scaler(values)).numpy()
    count = model.references
    with warnings.catch_warnings(category=ConvergenceWarning, action="ignore"):  # Empty clusters get a note of ours.
        starts = max(_BASELINE_STARTS, model.restarts)
        baseline = KMeans(count, n_init=starts, random_state=model.seed).fit_predict(points).astype(np.int64)
    shared = np.bincount(baseline * count + clusters, minlength=count**2).reshape(count, count)
    baseline = linear_sum_assignment(shared, maximize=True)[1][baseline]  # Numbered like ours, where they agree.
    labels = labels_of(samples) if model.schema.classes else None
    size = min(_SAMPLED, max(200, 2**23 // points.shape[1]))
    sampled = np.sort(np.random.default_rng(model.seed).permutation(len(points))[:size])

    def score(name: str, groups: NDArray[np.int64]) -> ClusterScore:
        sizes, means = np.bincount(groups, minlength=count), np.nan_to_num(cluster_means(points, groups, count))
        total = len(points) * points.var(axis=0).sum()
        between = sizes @ np.square(means - points.mean(axis=0)).sum(axis=1)
        is_split = 1 < len(np.unique(groups[sampled])) < len(sampled)
        silhouette = metrics.silhouette_score(points[sampled], groups[sampled]) if is_split else np.nan
        against = {} if labels is None else cluster_scores(labels, groups)
        return ClusterScore(name, float(between / total) if total else 0.0, float(silhouette), **against)

    scores = score("Quantum k-means", clusters), score("scikit-learn's k-means", baseline)
    return Clustering(title, model, values.numpy(), points[sampled], sampled, clusters, baseline, labels, scores)


def _remarks(model: QuantumKMeans, result: Clustering, epochs: int) -> list[str]:
    remarks = []
    if not model.converged:
        remarks.append(f"Some centres still moved after {counted(epochs, 'epoch')}. --epochs allows more.")
    if empty := int((result.sizes == 0).sum()):
        remarks.append(f"No sample is nearest to {counted(empty, 'centre')}. Ask for fewer --clusters.")
    return remarks


def _write_tables(folder: Path, result: Clustering, ids: list[Any]) -> None:
    for name, clusters in {"clusters.csv": result.clusters, "sklearn_clusters.csv": result.baseline}.items():
        write_csv(folder / name, [("id", "cluster"), *zip(ids, clusters.tolist(), strict=True)])
    lines = (
        [number, *(float(str(value)) if result.sizes[number] else "" for value in centre)]
        for number, centre in enumerate(result.centres.astype(result.values.dtype))
    )
    write_csv(folder / "centres.csv", [["cluster", *feature_names(result.model.schema)], *lines])
