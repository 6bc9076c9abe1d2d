"""What `qnbmf factorize` and `qnbmf classify` do around an analysis: read the data, and write the result's folder."""

import contextlib
import dataclasses
import itertools
import sys
import time
from pathlib import Path

import numpy as np
from lightning.pytorch import Callback

from qnbmf.callbacks import EpochBar, PredictionWriter
from qnbmf.callbacks.recording import ReplayRecorder, UsageRecorder
from qnbmf.datamodules import TableDataModule
from qnbmf.models.factorization import Factorization
from qnbmf.progress import activity
from qnbmf.report import page, photos, verdicts
from qnbmf.report.annotations import associations
from qnbmf.report.findings import Findings, Replay
from qnbmf.report.listing import Listing
from qnbmf.report.parts import feature_names
from qnbmf.report.spreadsheet import short, write_csv
from qnbmf.report.titles import titles
from qnbmf.workflows import held_out
from qnbmf.workflows.analysis import Result, analyse
from qnbmf.workflows.filling import Guesser, write_guesses
from qnbmf.workflows.fitting import batches, labels_of, running
from qnbmf.workflows.folder import FILES, staged
from qnbmf.workflows.job import Job, write_config
from qnbmf.workflows.photos import describe_photos, with_backbone

_SAMPLE_KINDS = {"baskets": "basket", "long": "sample", "transposed": "sample"}  # By a table's layout.


def run(job: Job) -> Findings:
    """Analyse the job's data, and write the model, its tables and its report into the job's folder."""
    job = with_backbone(job)
    data, request = job.data, job.request
    if request.classify:
        held_out.prepare(job)
    notes = job.read()
    splits, remarks = held_out.splits(job) if request.classify else ([], job.use_training_split())
    caching = contextlib.nullcontext() if request.backbone is None else request.backbone.caching()
    with staged(job.out, job.overwrite) as folder, caching:
        began, replay = time.perf_counter(), ReplayRecorder()
        callbacks: list[Callback] = [replay, EpochBar()] if sys.stderr.isatty() else [replay]
        result = analyse(data, request, folder / "model.ckpt", callbacks)
        findings = _predict(job, result, replay.replay, notes + remarks + result.notes, folder)
        if request.backbone is not None:
            findings = dataclasses.replace(findings, photos=describe_photos(job, result, findings))
        if request.classify:
            findings = held_out.evaluate(job, result, findings, splits, began, folder)
        elif result.survey is not None:
            findings = _judge(job, result, findings, folder)
        _write_parts(folder, result.model, findings)
        write_config(folder / "config.yaml", result.recipe, data, held_out.sizes(job))
        _write_report(findings, folder)
    return findings


def _predict(job: Job, result: Result, replay: Replay, notes: list[str], folder: Path) -> Findings:
    """Write every sample's outputs, and return what they show."""
    model, samples, recorder = result.model, job.data.splits["predict"], UsageRecorder()
    callbacks = [PredictionWriter(folder), recorder]
    with activity("Finding the codes"), running(job.request.device, callbacks=callbacks) as trainer:
        trainer.predict(model, dataloaders=job.data.predict_dataloader(), return_predictions=False)
    usage = recorder.usage
    listing = Listing(
        samples.names,
        usage.packed_codes,
        has_fractions=not usage.explains.samples,
        label=None if samples.labels is None else labels_of(samples),
        unexplained=usage.unexplained_by_sample,
        size=np.asarray(usage.size_factors) if usage.size_factors else None,
    )
    reading = job.data.reading if isinstance(job.data, TableDataModule) else {}
    kinds = _SAMPLE_KINDS.get(reading.get("layout", ""), "row"), reading.get("feature_column") or "Feature"
    return Findings(job.title, model, samples, usage, listing, replay, notes, *kinds, result.rank_choice)


def _judge(job: Job, result: Result, findings: Findings, folder: Path) -> Findings:
    """Add the verdicts on the parts, their titles, what other columns say of them, and any filled cells."""
    data, model, samples, usage = job.data, result.model, findings.samples, findings.usage
    assert result.survey is not None
    judgement = result.survey.judgement(model)
    findings = dataclasses.replace(findings, kind=result.request.kind, trust=judgement.trust)
    if model.rank > 1:
        findings = dataclasses.replace(findings, beside_kmeans=result.survey.beside_kmeans(judgement.codes))
    if not data.schema.is_image:
        named = titles(usage, findings.feature_kind, batches(samples.suited_to(model)))
        findings = dataclasses.replace(findings, titles=named)
    if isinstance(data, TableDataModule) and data.annotations is not None and data.annotations.shape[1]:
        found = associations(data.annotations.iloc[samples.indices], usage.codes)
        findings = dataclasses.replace(findings, associations=found)
        write_csv(folder / "annotations.csv", verdicts.association_lines(findings))
    if data.schema.has_missing:
        guesser = Guesser.of(result, data.splits["train"], data.seed)
        findings.notes.extend(write_guesses(folder / "filled.csv", guesser, samples))
        findings = dataclasses.replace(findings, filling=guesser.score)
    write_csv(folder / "trust.csv", verdicts.trust_lines(findings))
    return findings


def _write_parts(folder: Path, model: Factorization, findings: Findings) -> None:
    header = ["part", *feature_names(model.part_schema)]
    lines = ([f"part_{part}", *map(short, row.tolist())] for part, row in enumerate(model.components))
    write_csv(folder / "parts.csv", itertools.chain([header], lines))
    if findings.trust and (intercept := model.intercept).any():
        write_csv(folder / "offset.csv", [header, ["offset", *(float(f"{own:.10g}") for own in intercept.tolist())]])


def _write_report(findings: Findings, folder: Path) -> None:
    """Write the figures of the report that no other file of `folder` holds, and then report.html."""
    if findings.evaluation or not findings.photos:
        write_csv(folder / findings.listing.file, findings.listing.lines(findings.model.schema.class_names))
    if curve := findings.curve:
        write_csv(folder / "epochs.csv", [("epoch", "unexplained"), *((x, round(y, 6)) for x, y in curve.items())])
    if choice := findings.rank_choice:
        header = "rank", "unexplained", "stability", "supported", "reliability", "score"
        trials = ([round(figure, 6) for figure in dataclasses.astuple(trial)] for trial in choice.trials)
        write_csv(folder / "ranks.csv", [header, *trials])
    if filling := findings.filling:
        names = "samples", "hidden_cells", "rmse", "rmse_of_column_means"
        write_csv(folder / "filled_score.csv", [names, dataclasses.astuple(filling)])
    records = photos.describe(findings, folder / "masks.npz") if findings.photos else {}
    if findings.photos and findings.evaluation:
        write_csv(folder / "evidence.csv", photos.evidence_lines(findings, records))
    elif findings.photos:
        write_csv(folder / "patch_fit.csv", [["unexplained"], [round(findings.photos.unexplained, 6)]])
    files = {name: summary for name, summary in (FILES | _own_files(findings)).items() if (folder / name).exists()}
    with activity("Writing the report"):
        text = photos.render(findings, records, files) if findings.photos else page.render(findings, files)
        (folder / "report.html").write_text(text, "utf-8")


def _own_files(findings: Findings) -> dict[str, str]:
    """Return a line on each file that holds something else for this model than for a plain one."""
    if findings.photos:
        return {
            "codes.csv": "Each photo's ID, then the fraction of the photo that each part covers.",
            "parts.csv": "One line for each part: what it adds to each number in the network's description of a patch.",
        }
    if not findings.usage.explains.samples:
        return {
            "codes.csv": "Each image's ID, then the fraction of its patches that use each part.",
            "parts.csv": "One line for each part: how much brighter or darker it makes each pixel of a patch.",
        }
    if findings.evaluation:
        return {"parts.csv": "One line for each part: those of the first class, then those of the next, and so on."}
    if findings.usage.explains.exclusive:
        return {"parts.csv": "One line for each part: the mean of each feature in its group."}
    return {}
