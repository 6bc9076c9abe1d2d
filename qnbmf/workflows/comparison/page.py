"""A comparison's figures and its page."""

import base64
import sys
from collections.abc import Iterator
from pathlib import Path

import pandas as pd

from qnbmf.errors import InputError
from qnbmf.records.plotting import save_figure
from qnbmf.report.figures import figure_uri
from qnbmf.report.standalone import render_template
from qnbmf.workflows.comparison.charts import Chart, chart_figure, in_words, is_about_qubos, is_record_time
from qnbmf.workflows.comparison.plan import SMALL_EPOCHS, SMALL_SIZES, Plan
from qnbmf.workflows.comparison.results import Results
from qnbmf.workflows.comparison.store import safe_name

_MOST_PICTURED = 12  # The runs whose own pictures the page shows. TensorBoard has those of all.


def charts_of(plan: Plan) -> dict[str, Chart]:
    """Return the charts that the config asks for, checked."""
    charts = {}
    for name, spec in plan.figures.items():
        try:
            y = [spec["y"]] if isinstance(spec["y"], str) else spec["y"]
            named = {str(metric): str(label) for label, metric in y.items()} if isinstance(y, dict) else {}
            chart = Chart(**spec | {"y": list(named or map(str, y)), "names": named})
        except (TypeError, KeyError) as error:
            raise InputError(
                f"figures.{name} takes x, y and perhaps title, log, together, label, without, deviation: {spec!r}."
            ) from error
        if chart.x not in (choices := ["model", "epoch", *plan.axes]) or chart.log not in ("", "x", "y", "xy"):
            raise InputError(f"figures.{name}: x must be one of {choices}, and log one of x, y and xy: {spec!r}.")
        charts[str(name)] = chart
    return charts


def _usual_charts(results: Results) -> dict[str, Chart]:
    headlines = results.headlines(results.metrics)
    charts = {f"by_{axis}": Chart(axis, headlines) for axis in results.axes}
    charts = charts or {"by_model": Chart("model", headlines)}
    curves = results.headlines(list(results.history))
    return charts | {"by_epoch": Chart("epoch", curves), "time": Chart("model", ["seconds"])}


def _draw(plan: Plan, results: Results, figures: Path) -> Iterator[tuple[str, str, str]]:
    """Save each chart, and yield what it shows, its image, and its image for a phone."""
    for name, chart in (charts_of(plan) or _usual_charts(results)).items():
        rows = results.curves() if chart.x == "epoch" else results.runs[results.runs.status == "done"]
        rows = rows[~rows.model.isin(chart.without)]
        if drawn := [metric for metric in chart.y if metric in rows and rows[metric].notna().any()]:
            rows = rows if chart.x in rows else rows.assign(**{chart.x: ""})
            for suffix, own in _by_clock(rows, drawn):
                figure = chart_figure(chart, own, results.axes)
                save_figure(figure, figures, safe_name(name + suffix))
                narrow = chart_figure(chart, own, results.axes, narrow=True)
                yield f"{'; '.join(map(chart.name, chart.y))} by {chart.x}", figure_uri(figure), figure_uri(narrow)
        elif plan.figures and len(rows):
            print(f"figures.{name} is not drawn: no run has {', '.join(chart.y)}.", file=sys.stderr)


def _by_clock(rows: pd.DataFrame, metrics: list[str]) -> list[tuple[str, pd.DataFrame]]:
    """Part `rows` so that no figure has times of two clocks. Each part comes with a suffix for the figure's name."""
    if not (times := list(filter(is_record_time, metrics))):
        return [("", rows)]
    clocks = rows.dropna(subset=times, how="all").clock.unique()
    untimed = ~rows.clock.isin(clocks)
    return [
        (f"_{clock}" if len(clocks) > 1 else "", rows[untimed | (rows.clock == clock)].assign(clock=clock))
        for clock in clocks
    ]


def _pictures(results: Results, folder: Path, figures: Path) -> Iterator[tuple[str, str]]:
    """Copy the last picture of each kind that the first seed's runs sent to TensorBoard."""
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    done, pictured = results.runs[results.runs.status == "done"], 0
    for run_folder in done[done.seed == results.runs.seed.iloc[0]].folder:
        events = EventAccumulator(str(folder / run_folder), {"images": 1}).Reload()
        steps = Path(run_folder).parts[1:]
        for tag in events.Tags()["images"]:
            path = figures / f"{'_'.join(steps[:-1])[:150]}_{safe_name(tag)}.png"
            path.write_bytes(image := events.Images(tag)[-1].encoded_image_string)
            caption = f"{steps[0]} ({', '.join(steps[1:])}): {in_words(tag)}"
            yield caption, f"data:image/png;base64,{base64.b64encode(image).decode()}"
        if (pictured := pictured + bool(events.Tags()["images"])) == _MOST_PICTURED:
            return


def write_page(plan: Plan, results: Results, folder: Path, stage: Path, small: bool) -> None:
    """Write to `stage` the figures and report.html, which needs no other file, for the runs in `folder`."""
    (figures := stage / "figures").mkdir()
    runs, metrics = results.runs, results.shown(plan.table)
    contests = {metric: results.contests(metric) for metric in metrics}
    names = ["model", *results.axes]
    header, *rows = results.table(metrics)
    annealing = runs.dropna(subset=list(filter(is_about_qubos, results.metrics)), how="all")
    page = render_template(
        "comparison.html",
        plan=plan,
        small=small and {"samples": SMALL_SIZES["train"], "epochs": SMALL_EPOCHS},
        data=results.data,
        models=runs.model.nunique(),
        seeds=runs.seed.nunique(),
        own_qubos=annealing.model.nunique() > 1,
        header=[*names, *map(in_words, header[len(names) :])],
        rows=rows,
        names=len(names),
        verdicts={in_words(metric): found for metric, found in contests.items() if found},
        best={
            (row, column)
            for column, found in enumerate(contests.values(), len(names))
            for contest in found
            for row in contest.winners
        },
        model_notes=dict(zip(runs.model[runs.note != ""], runs.note[runs.note != ""], strict=True)),
        unfinished=runs[runs.status != "done"].to_dict("records"),
        charts=list(_draw(plan, results, figures)),
        pictures=list(_pictures(results, folder, figures)),
        most_pictured=_MOST_PICTURED,
    )
    (stage / "report.html").write_text(page, "utf-8")
