import base64
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from qnbmf.errors import InputError
from qnbmf.workflows.comparison import Plan, Results
from qnbmf.workflows.comparison.page import write_page
from qnbmf.workflows.comparison.plan import Run
from qnbmf.workflows.comparison.single_run import Outcome
from qnbmf.workflows.comparison.store import safe_name

BASE = {"data": "IrisDataModule", "model": {"class_path": "NBMF", "init_args": {"rank": 3}}, "models": {"a": {}}}
NUMBERS = st.lists(st.integers(1, 50), min_size=1, max_size=4, unique=True)


@given(NUMBERS, NUMBERS, NUMBERS)
def test_a_model_runs_once_for_each_seed_and_value_of_the_axes_that_it_uses(ranks, sizes, seeds):
    config = {
        "seeds": seeds,
        "vary": {"rank": ranks, "size": sizes},
        "data": {"class_path": "IrisDataModule", "init_args": {"train_size": "$size"}},
        "model": {"class_path": "NBMF", "init_args": {"rank": "$rank"}},
        "models": {"both": {}, "replaced": {"model": "FCNN"}, "fixed": {"model.rank": 2}},
    }
    found = [
        (run.model, run.settings["data"]["init_args"]["train_size"], run.labels.get("rank"), run.seed)
        for run in Plan.of(config).runs()
    ]
    expected = [("both", size, rank, seed) for size in sizes for rank in ranks for seed in seeds]
    expected += [(name, size, None, seed) for name in ("replaced", "fixed") for size in sizes for seed in seeds]
    assert sorted(found, key=str) == sorted(expected, key=str)


def test_changes_reach_nested_arguments_and_leave_other_lines_alone():
    line = {"model.annealer": "SimulatedAnnealer", "model.annealer.reads": 7, "trainer.max_epochs": 9}
    plan = Plan.of(BASE | {"trainer": {"max_epochs": 2}, "models": {"a": line, "b": None}})
    first, second = (run.settings for run in plan.runs({"data.batch_size": 5, "model.alpha": 0}))
    annealer = {"class_path": "SimulatedAnnealer", "init_args": {"reads": 7}}
    assert first["model"]["init_args"] == {"rank": 3, "alpha": 0, "annealer": annealer}
    assert second["model"]["init_args"] == {"rank": 3, "alpha": 0}
    assert (first["trainer"], second["trainer"]) == ({"max_epochs": 9}, {"max_epochs": 2})
    assert first["data"] == second["data"] == {"class_path": "IrisDataModule", "init_args": {"batch_size": 5}}


def test_labelled_values_move_settings_together():
    vary = {"set": {"Iris": {"data": "IrisDataModule", "k": 3}, "Digits": {"data": "DigitsDataModule", "k": 10}}}
    plan = Plan.of(BASE | {"vary": vary, "data": "$set.data", "models": {"a": {"model.rank": "$set.k"}}})
    found = [
        (run.labels["set"], run.settings["data"], run.settings["model"]["init_args"]["rank"]) for run in plan.runs()
    ]
    assert found == [("Iris", "IrisDataModule", 3), ("Digits", "DigitsDataModule", 10)]


@pytest.mark.parametrize(
    ("change", "complaint"),
    [
        ({"modles": {}}, "no key 'modles'"),
        ({"models": ["NBMF"]}, "must be a mapping"),
        ({"models": None}, "qnbmf fit"),
        ({"format": 2}, "format 2"),
        ({"seeds": [1, 1]}, "different whole numbers"),
        ({"vary": {"rank": [1, 2]}}, r"changes nothing. Write \$rank"),
        ({"vary": {"seed": [1, 2]}}, "cannot name an axis"),
        ({"vary": {"rank": []}}, "must be a list"),
        ({"models": {"a": {"model.rank": "$k"}}}, "no axis of that name"),
        ({"models": {"a": {"rank": 3}}}, "rank is not a setting"),
        ({"models": {"a": {"data.init_args.test_size": 3}}}, "share their splits"),
        ({"vary": {"k": {"one": {"a": 1}}}, "models": {"a": {"model.rank": "$k.b"}}}, "needs the key 'b'"),
        ({"vary": {name: list(range(100)) for name in "abcd"}}, "the limit is 100,000"),
    ],
)
def test_a_bad_config_is_refused_with_its_cause(change, complaint):
    with pytest.raises(InputError, match=complaint):
        Plan.of(BASE | change).runs()


@given(st.lists(st.text("./\\_ a:", max_size=4), min_size=2, unique=True))
def test_folder_names_are_single_distinct_steps(names):
    folders = [safe_name(name) for name in names]
    assert len(set(folders)) == len(names)
    assert not any(set(folder) & set("/\\:") or not folder.strip(".") for folder in folders)


def test_a_model_without_a_curve_keeps_its_final_value_as_a_level():
    watched = Outcome("done", metrics={"test/accuracy": 0.7}, history=[{"epoch": 1, "test/accuracy": 0.7}])
    plain = Outcome("done", metrics={"test/accuracy": 0.9}, history=[{"epoch": 1}])
    results = Results.of([(Run("a", {}, 0, BASE), watched, ""), (Run("b", {}, 0, BASE), plain, "")])
    assert results.curves()[["model", "epoch", "test/accuracy"]].dropna().to_numpy().tolist() == [
        ["a", 1, 0.7],
        ["b", "", 0.9],
    ]


def test_the_page_names_the_best_model_at_each_setting_in_words(tmp_path):
    scores = {("_x", 8): (0.5, 0.7), ("_x", 32): (0.9, 0.9), ("支持向量机", None): (0.7, 0.7)}
    ended = [
        (Run(model, {"rank": rank} if rank else {}, seed, BASE), Outcome("done", metrics=metrics), "runs/none")
        for (model, rank), accuracies in scores.items()
        for seed, accuracy in enumerate(accuracies)
        for metrics in [{"test/accuracy": accuracy, "seconds": rank or 20}]
    ]
    (tmp_path / "runs/none").mkdir(parents=True)
    write_page(Plan.of(BASE), Results.of(ended), tmp_path, tmp_path, small=False)
    page = (tmp_path / "report.html").read_text("utf-8")
    text = " ".join(re.sub(r"<[^>]*>", "", page).split())
    assert "test/accuracy" not in text
    assert "Data: Iris." in text
    assert "QUBOs" not in text
    assert (
        "The highest test accuracy: rank 8: “支持向量机”, with 0.700 ± 0.000. "
        "Within one standard deviation of that: “_x”. "
        "rank 32: “_x”, with 0.900 ± 0.000. The lowest wall time (s): rank 8: “_x”, with 8.00"
    ) in text
    assert re.findall(r'best">([\d.]+)', page) == ["8.00", "0.900", "0.700", "20.0"]
    chart = base64.b64decode(re.findall(r'svg\+xml;base64,([^"]+)', page)[0]).decode()
    assert {"_x", "支持向量机 (any rank)"} < set(re.findall(r">([^<]+)</text>", chart))


def test_a_small_run_is_labelled_with_the_size_that_it_gets():
    line = {"data.augment": "$copies", "trainer.max_epochs": "$epochs"}
    vary = {"images": [150, 300], "copies": [99], "epochs": [50]}
    data = {"class_path": "IrisDataModule", "init_args": {"train_size": "$images"}}
    (run,) = Plan.of(BASE | {"data": data, "vary": vary, "models": {"a": line}}).runs(small=True)
    assert run.labels == {"images": 40, "copies": 99, "epochs": 2}


@given(st.lists(st.floats(-3e-7, 3e-7), min_size=8, max_size=8))
def test_no_ranking_turns_on_rounding(noise):
    # Two are tied, the third lies exactly one standard deviation below, and all errors are zero but for rounding.
    scores = {"a": (0.8, 0.8), "b": (0.7, 0.9), "c": (0.8 - 0.02**0.5,) * 2, "d": (0.1, 0.1)}
    runs = [(model, seed, score) for model, pair in scores.items() for seed, score in enumerate(pair)]
    ended = [
        (Run(model, {}, seed, BASE), Outcome("done", metrics=metrics), "")
        for (model, seed, score), error in zip(runs, noise, strict=True)
        for metrics in [{"test/accuracy": score + error, "test/relative_error": abs(error)}]
    ]
    (accuracy,), (error,) = map(Results.of(ended).contests, ["test/accuracy", "test/relative_error"])
    assert (list(accuracy.winners.values()), accuracy.close, accuracy.value) == (["a", "b"], ["c"], "0.800 ± 0.000")
    assert list(error.winners.values()) == list(scores)


def test_a_page_keeps_clocks_apart_and_says_that_each_annealer_had_its_own_qubos(tmp_path):
    metrics = {"train/record/tts99": 1.0, "best_epoch/test/accuracy": 0.5}
    ended = [
        (Run(model, {}, 0, BASE), Outcome("done", metrics=metrics, clock=clock), ".")
        for model, clock in {"SA, short": "wall", "SA, long": "wall", "QPU": "device"}.items()
    ]
    plan = Plan.of(BASE | {"table": list(metrics), "figures": {"time": {"x": "model", "y": "train/record/tts99"}}})
    write_page(plan, Results.of(ended), tmp_path, tmp_path, small=False)
    page = (tmp_path / "report.html").read_text("utf-8")
    assert "annealers do not get the same ones" in page
    assert "The highest test accuracy at the best epoch: <strong>“SA, short” and “SA, long” and “QPU”" in page
    assert re.findall(r'number">(wall|device)<', page) == ["wall", "wall", "device"]
    files = {f"time_{clock}.{kind}" for clock in ("wall", "device") for kind in ("png", "pdf", "svg")}
    assert {path.name for path in (tmp_path / "figures").iterdir()} == files
    wall, device = ((tmp_path / f"figures/time_{clock}.svg").read_text("utf-8") for clock in ("wall", "device"))
    assert ("SA, long" in wall, "QPU" in wall, "SA, long" in device, "QPU" in device) == (True, False, False, True)
