"""From data to its parts and a report."""

import dataclasses
from pathlib import Path
from typing import Any

from qnbmf.models import NBMF
from qnbmf.report.annotations import associations
from qnbmf.report.findings import Filling, Findings, RankChoice, RankTrial
from qnbmf.report.parts import feature_names
from qnbmf.report.spreadsheet import short, write_csv
from qnbmf.report.titles import titles
from qnbmf.report.verdicts import association_lines, trust_lines
from qnbmf.structure.kinds import GROUP_KINDS, TREATMENTS
from qnbmf.workflows.filling import check_filling, write_guesses
from qnbmf.workflows.fitting import batches, train_recipe
from qnbmf.workflows.folder import staged
from qnbmf.workflows.rank import choose_rank
from qnbmf.workflows.results import Job, train, write_report
from qnbmf.workflows.survey import Survey


def factorize(job: Job, kind: str = "auto", n_init: int | None = None) -> Findings:
    """Find the parts of the job's data, and write the result. `n_init` counts the starts."""
    notes, data = job.read(), job.data
    notes += job.use_training_split()
    schema = data.schema
    survey = Survey(schema, data.splits["train"], data.seed, job.rank, kind, job.scaling)
    if not schema.is_image:
        notes.append(f"Kind of data: {survey.kind}. {TREATMENTS[survey.kind]} --kind chooses another.")
        job.say(notes[-1])

    with staged(job.out, job.overwrite) as folder:
        choice = None if job.rank else _choose_rank(job, survey)
        recipe = survey.recipe(choice.rank if choice else job.rank or 0, n_init, job.epochs)
        findings = train(job, recipe, folder, notes)
        model, shown = findings.model, data.splits["predict"]
        assert isinstance(model, NBMF)
        rows = batches(shown.suited_to(model))
        annotations: Any = getattr(data, "annotations", None)
        described = annotations is not None and annotations.shape[1] > 0
        findings = dataclasses.replace(
            findings,
            rank_choice=choice,
            filling=_fill(job, survey, findings, folder / "filled.csv") if schema.has_missing else None,
            kind=survey.kind,
            trust=survey.judgement(model).trust,
            titles=[] if schema.is_image else titles(findings.usage, findings.feature_kind, rows),
            associations=associations(annotations.iloc[shown.indices], findings.usage.codes) if described else [],
        )
        _write_tables(findings, folder)
        write_report(findings, folder)
    return findings


def _choose_rank(job: Job, survey: Survey) -> RankChoice:
    def tell(trial: RankTrial) -> None:
        # For groups the error is that of transformed values, and plays no part in the choice.
        error = "" if survey.kind in GROUP_KINDS else f"{trial.error:6.1%} unexplained on held-out samples, "
        job.say(f"rank {trial.rank:>2}: {error}stability {trial.stability:.2f}, {trial.supported} supported")

    choice = choose_rank(survey, tell)
    job.say(f"Chose rank {choice.rank}." if choice.has_structure else "Found no structure. Going on with one part.")
    return choice


def _fill(job: Job, survey: Survey, findings: Findings, path: Path) -> Filling | None:
    """Write the guesses for missing cells and return their score. Groups make poor guesses, so a plain fit does it."""
    model, samples, for_groups = findings.model, job.data.splits["train"], survey.kind in GROUP_KINDS
    recipe = survey.recipe(model.rank, epochs=job.epochs, kind="plain" if for_groups else None)
    if for_groups:
        model = train_recipe(recipe, survey.schema, samples)
    filling, slopes = check_filling(recipe, survey.schema, samples, survey.seed)
    findings.notes.extend(write_guesses(path, model, job.data.splits["predict"], slopes))
    return filling


def _write_tables(findings: Findings, folder: Path) -> None:
    write_csv(folder / "trust.csv", trust_lines(findings))
    if findings.associations:
        write_csv(folder / "annotations.csv", association_lines(findings))
    if (intercept := findings.model.intercept).any():
        line = ["offset", *map(short, intercept.tolist())]
        write_csv(folder / "offset.csv", [["part", *feature_names(findings.model.schema)], line])
