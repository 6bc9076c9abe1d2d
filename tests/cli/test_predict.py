"""What `qnbmf predict` and the estimators say of new samples."""

import base64
import io
import re
import subprocess
import sys
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from sklearn.datasets import load_digits

from qnbmf.cli import main
from qnbmf.errors import InputError, UnfamiliarDataWarning
from qnbmf.estimators import BinaryFactorizer, PartsClassifier, QuantumClusterer
from tests.cli.results import SCRIPT, write_images


def customers(count, seed):
    """Return a table in which short contracts and high charges make people leave, and the weather plays no part."""
    rng = np.random.default_rng(seed)
    table = pd.DataFrame({"id": [f"c{seed}-{number}" for number in range(count)]})
    table["charges"], table["weather"] = rng.uniform(20, 120, count).round(2), rng.uniform(0, 30, count).round(1)
    table[SCRIPT] = rng.uniform(1, 9, count).round(2)
    table["contract"] = rng.choice(["monthly", "yearly", "=forever"], count)
    risk = (table.charges - 70) / 15 + np.where(table.contract == "monthly", 3, -2) + rng.logistic(size=count)
    return table.assign(label=np.where(risk > 0, "leaves", "stays"))


@pytest.fixture(scope="module")
def result(tmp_path_factory):
    customers(400, 0).to_csv(source := (folder := tmp_path_factory.mktemp("model")) / "old.csv", index=False)
    main(["classify", str(source), "--out", str(folder / "model")])
    return str(folder / "model")


@pytest.fixture(scope="module")
def classifier():
    old = customers(400, 0)
    return PartsClassifier(random_state=0).fit(old.drop(columns="label"), old.label)


def predicted(table, result, *options, out="out"):
    table.drop(columns="label").to_csv("new.csv", index=False)
    main(["predict", "new.csv", "--ckpt_path", result, "--out", out, *options])
    return {path.stem: pd.read_csv(path) for path in Path(out).glob("*.csv")}


def test_ordinary_rows_pass_and_rows_in_another_unit_are_flagged_and_come_first(result, capsys):
    new = customers(300, 1)
    new.loc[200:, "charges"] *= 100
    fit, notes = predicted(new, result)["fit"], capsys.readouterr().err
    assert fit.unusual[:200].mean() <= 0.05
    assert fit.unusual[200:].all()
    assert set(fit.cause[200:]) == {"out of range: charges"}
    assert f"Unusual samples: {fit.unusual.sum()} of 300" in notes
    assert '"charges" is out of range in 100 samples' in notes
    assert re.findall('"weather".*', notes) == ['"weather" is out of proportion to the other columns in 1 sample.']
    page = Path("out/report.html").read_text("utf-8")
    listed = re.findall(r'data-id="(.+?)"', page)
    assert listed == fit.sort_values("unfamiliarity", ascending=False, kind="stable").id[: len(listed)].tolist()
    assert SCRIPT not in page


def test_a_renamed_category_is_named_and_its_rows_are_flagged(result, capsys):
    new = customers(100, 2).replace("yearly", "annual")
    fit = predicted(new, result)["fit"]
    assert fit.unusual[new.contract == "annual"].all()
    assert fit.cause[new.contract == "annual"].str.endswith("new category: contract").all()
    assert capsys.readouterr().err.count('"annual"') == 1


def test_the_reasons_add_up_to_the_odds_and_name_what_decides(result):
    tables = predicted(new := customers(200, 3), result)
    reasons, odds = tables["reasons"], tables["predictions"].eval("probability_leaves / probability_stays")
    np.testing.assert_allclose(reasons.filter(regex="amount|rest").sum(axis=1), reasons.margin, atol=1e-5)
    np.testing.assert_allclose(reasons.margin, np.log(odds).abs(), rtol=1e-2, atol=1e-3)
    assert reasons.reason_1.isin(["charges", "contract"]).mean() > 0.9
    by_contract = reasons.reason_1 == "contract"
    assert reasons.value_1[by_contract].tolist() == new.contract[by_contract].replace("=forever", "'=forever").tolist()
    by_charges = reasons.reason_1 == "charges"
    np.testing.assert_allclose(reasons.value_1[by_charges].astype(float), new.charges[by_charges], rtol=1e-6)


@pytest.mark.parametrize("options", [None, ["--rank=3"], ["--rank=3", "--exclusive"], ["--rank=3", "--kind=counts"]])
def test_the_plain_command_writes_what_the_trainer_does(options, result):
    if options:
        main(["factorize", str(Path(result).parent / "old.csv"), "--out", result := "parts", "--n-init=1", *options])
    new = customers(50, 4)
    new.loc[3, "weather"] = np.nan
    predicted(new, result, out="plain"), predicted(new, result, "--accelerator=cpu", out="trainer")
    names = sorted(path.name for path in Path("trainer").glob("[!.]*"))
    assert {"codes.csv", "fit.csv", "report.html"} <= set(names)
    assert [Path("plain", name).read_bytes() for name in names] == [
        Path("trainer", name).read_bytes() for name in names
    ]


def test_the_plain_command_imports_no_lightning_and_finds_a_new_folder(result):
    customers(5, 5).to_csv("new.csv", index=False)
    Path("runs/version_3").mkdir(parents=True)
    program = "import sys; from qnbmf.cli import main; main(sys.argv[1:]); assert 'lightning' not in sys.modules"
    subprocess.run([sys.executable, "-c", program, "predict", "new.csv", "--ckpt_path", result], check=True)
    assert len(pd.read_csv("runs/version_4/fit.csv")) == 5


def test_a_checkpoint_of_an_earlier_release_gives_its_answers_and_says_what_it_lacks(capsys):
    np.save("new.npy", load_digits().images[:4] / 16)
    checkpoint = Path(__file__).parents[1] / "models/format_2/NBMFClassifier.ckpt"
    main(["predict", "new.npy", "--ckpt_path", str(checkpoint), "--out", "out"])
    assert {path.name for path in Path("out").glob("[!.]*")} == {"codes.csv", "predictions.csv", "report.html"}
    assert "cannot tell which samples are unusual" in capsys.readouterr().err


def test_images_get_their_reasons_by_part_and_pictures_of_the_evidence():
    main(["classify", str(write_images(Path("digits"))), "--out=model", "--rank=8", "--epochs=1"])
    main(["predict", "digits/digit 1", "--ckpt_path=model", "--out=out"])
    reasons = pd.read_csv("out/reasons.csv")
    assert reasons.reason_1.str.fullmatch(r"part_\d").all()
    np.testing.assert_allclose(reasons.filter(regex="amount|rest").sum(axis=1), reasons.margin, atol=1e-5)
    assert Path("out/report.html").read_text("utf-8").count(": for digit 1") >= len(reasons) * 0.9


def test_explain_takes_a_frame_and_agrees_with_the_probabilities(classifier):
    new = customers(60, 6).drop(columns="label").set_axis(range(100, 160))
    reasons, probabilities = classifier.explain(new), classifier.predict_proba(new)
    assert reasons.index.equals(new.index)
    assert reasons.prediction.tolist() == classifier.predict(new).tolist()
    np.testing.assert_allclose(reasons.margin, np.abs(np.diff(np.log(probabilities))[:, 0]), atol=1e-4)
    np.testing.assert_allclose(reasons.filter(regex="amount|rest").sum(axis=1), reasons.margin, atol=1e-5)
    with pytest.raises(InputError, match=r"PartsClassifier\.explain"):
        classifier.model_.explain(new)


def test_explain_takes_images_and_keeps_the_type_of_the_labels():
    digits = load_digits(n_class=3)
    classifier = PartsClassifier(random_state=0, n_components=8, max_iter=1).fit(digits.images[:30], digits.target[:30])
    reasons = classifier.explain(list(digits.images[30:36]))
    assert reasons.prediction.tolist() == classifier.predict(digits.images[30:36]).tolist()
    assert reasons.evidence[0].shape == (8, 8)


@pytest.mark.parametrize("method", ["predict", "transform"])
def test_the_estimators_warn_only_of_unfamiliar_data(method, classifier):
    old, new = (customers(300, seed).drop(columns="label") for seed in (0, 7))
    estimator = classifier if method == "predict" else BinaryFactorizer(3, 0, n_init=1).fit(old)
    with warnings.catch_warnings(action="error", category=UnfamiliarDataWarning):
        getattr(estimator, method)(new)
    in_cents, renamed = new.assign(charges=100 * new.charges), new.replace("yearly", "annual")
    with pytest.warns(UnfamiliarDataWarning, match='"charges" is out of range in 300 samples'):
        getattr(estimator, method)(in_cents)
    with pytest.warns(UnfamiliarDataWarning, match='"annual"'):
        getattr(estimator, method)(renamed)
    assert (estimator.score_samples(new) < -1).mean() <= 0.05
    assert (estimator.score_samples(in_cents) < -1).all()
    assert (estimator.score_samples(renamed)[renamed.contract == "annual"] < -1).all()


def test_the_clusterer_scores_samples_in_their_own_units():
    old, new = (customers(200, seed)[["charges", "weather"]].to_numpy() + 1000 for seed in (0, 8))
    clusterer = QuantumClusterer(2, random_state=0).fit(old)
    assert (clusterer.score_samples(new) < -1).mean() <= 0.05
    assert (clusterer.score_samples(new - 1000) < -1).all()


def test_a_column_that_gives_the_label_away_is_named_by_the_estimator():
    old = customers(100, 0)
    table = old[["charges"]].assign(refund=2.5 * (old.label == "leaves"))
    assert any('"refund" alone' in note for note in PartsClassifier(max_iter=1).fit(table, old.label).notes_)


def test_parts_that_are_whole_images_flag_a_stain_and_show_where():
    rng = np.random.default_rng(0)
    images = (rng.random((6, 6)) + rng.uniform(0, 0.05, (50, 6, 6))).astype(np.float32)
    images[-1, 2, 4] += 1
    np.save("old.npy", images[:45]), np.save("new.npy", images[45:])
    main(["factorize", "old.npy", "--rank=2", "--out=model"])
    main(["predict", "new.npy", "--ckpt_path=model", "--out=out"])
    assert pd.read_csv("out/fit.csv").unusual.tolist() == [0, 0, 0, 0, 1]
    layer = re.findall(r'base64,([^"]+)" alt=""', Path("out/report.html").read_text("utf-8"))[0]
    assert np.asarray(Image.open(io.BytesIO(base64.b64decode(layer))))[..., 3].argmax() == 2 * 6 + 4


def test_amounts_that_shrank_are_named_although_their_column_holds_zeros():
    old = customers(300, 0)[["charges", "weather"]].assign(weather=lambda table: table.weather.round())
    with pytest.warns(UnfamiliarDataWarning, match='"weather" is out of range .* far below 1, the smallest'):
        BinaryFactorizer(2, 0, n_init=1).fit(old).transform(old.assign(weather=old.weather / 1000))


def test_a_column_that_is_out_of_proportion_is_named(capsys):
    rng = np.random.default_rng(0)
    sizes = rng.lognormal(0, 3, (500, 1)) * rng.lognormal(0, 0.1, (500, 3))
    table = pd.DataFrame(sizes, columns=["weight", "price", "label"])
    table[:400].drop(columns="label").assign(cost=table.label).to_csv("old.csv", index=False)
    main(["factorize", "old.csv", "--rank=2", "--n-init=1", "--out=model"])
    fit = predicted(table[400:].assign(cost=table.label, price=table.price / 10), "model")["fit"]
    assert (fit.cause == "out of proportion: price").mean() >= 0.9
    assert re.search('"price" is out of proportion .* Check whether its unit has changed', capsys.readouterr().err)
