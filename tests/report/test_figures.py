"""The figures on each kind of page, worked out from the data and the files beside it."""

import base64
import io

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from sklearn import metrics

from qnbmf.models import Model
from tests.report.pages import figure, figures
from tests.report.results import LONG

TABLES = ["table", "gaps", "groups", "baskets", "spending"]


def table_of(page):
    """Return the input, with a column for each feature of parts.csv."""
    features = page.csv("parts.csv").columns
    if page.source.name == "baskets.csv":
        baskets = pd.Series(page.source.read_text().splitlines()).str.get_dummies(",")
        return baskets[features].rename(index=str).astype(float)
    frame = pd.read_csv(page.source, dtype={"id": str})
    frame = frame.set_index("id") if "id" in frame else frame.rename(index=str)
    return pd.get_dummies(frame, prefix_sep="=")[features].astype(float)


def reconstructions_of(page):
    offset = page.csv("offset.csv").iloc[0] if (page.out / "offset.csv").exists() else 0
    return page.csv("codes.csv") @ page.csv("parts.csv") + offset


def pixels(page, selector):
    uri = page.run("return document.querySelector(arguments[0]).src", selector)
    return np.asarray(Image.open(io.BytesIO(base64.b64decode(uri.partition(",")[2]))), float) / 255


@pytest.mark.parametrize("kind", TABLES)
def test_a_tables_parts_and_their_overlaps(show, kind):
    page = show(kind)
    table, codes, parts, trust = table_of(page), *map(page.csv, ["codes.csv", "parts.csv", "trust.csv"])
    for number, part in enumerate(codes):
        users, card = codes[part] == 1, f"#part-{number}"
        assert figures(page.text(f"{card} .size")) == [users.sum(), users.mean()]
        assert page.text(f"{card} .title") == trust.title[part].removeprefix("'")
        assert page.text(f"{card} .verdict").lower().startswith(trust.verdict[part])
        rows = page.rows(f"{card} tbody tr")
        for name, *shown in rows:
            expected = [parts[name][part], table[name][users].mean(), table[name][~users].mean()]
            assert list(map(figure, shown)) == expected[-len(shown) :]  # A group's card has no column of what it adds.
        assert len(rows) == table.shape[1] or f"{len(rows)} of {table.shape[1]} features" in page.text(card)
    shown = [[*map(figure, checks), verdict] for _, *checks, verdict in page.rows("#trust tbody tr")]
    assert shown == trust[["stability", "tie", "valley", "verdict"]].to_numpy().tolist()
    assert figures(page.text("#figure-trusted b")) == [(trust.verdict == "trusted").sum(), len(trust)]
    assert figure(page.text("#figure-idle b")) == (codes.sum(axis=1) == 0).mean()
    if page.texts("#overlaps"):
        together = (codes.T @ codes / codes.sum().to_numpy()[:, None]).to_numpy()
        assert list(map(figure, page.texts("#overlaps .cell"))) == together[~np.eye(len(parts), dtype=bool)].tolist()
        assert figure(page.text("#figure-per-sample b")) == codes.sum(axis=1).mean()
        counts = codes.value_counts().tolist()
        assert [figure(row[1]) for row in page.rows("#combinations tr")] == counts[:8]
        assert figures(page.text("#overlaps h3")) == [len(counts[:8]), len(counts)]


@pytest.mark.parametrize("kind", TABLES)
def test_a_rows_reconstruction_is_the_sum_of_its_parts(show, kind):
    page = show(kind, order="worst")
    name = page.rows("#sample-list tbody tr")[0][0]
    values, sums, code = table_of(page).loc[name], reconstructions_of(page).loc[name], page.csv("codes.csv").loc[name]
    assert page.texts("#sample .used .chip") == [f"Part {part}" for part in np.flatnonzero(code)]
    rows = page.rows("#sample tbody tr")
    assert [figure(total).expected for *_, total in rows] == pytest.approx([sums[row[0]] for row in rows], 6e-3, 6e-3)
    shown = [float({"yes": 1, "no": 0, "missing": "nan"}.get(value, value.replace(",", ""))) for _, value, _ in rows]
    assert shown == pytest.approx([values[row[0]] for row in rows], nan_ok=True)


def test_the_factor_of_a_row_that_was_shrunk_is_stated_and_not_applied(show):
    page = show("spending", sample=(name := f"{LONG} 7"))
    size = page.csv("fit.csv")["size"][name]
    assert size > 2
    assert figures(page.text("#sample .caution")) == [size, size]
    assert figure(page.rows("#sample tbody tr")[0][2]).expected == pytest.approx(
        reconstructions_of(page).loc[name].iloc[0], rel=1e-5
    )


def test_parts_that_multiply_are_not_called_a_sum(show):
    page = show("logarithms")
    expected = Model.load_from_checkpoint(page.out / "model.ckpt").reconstruct(torch.tensor(table_of(page).to_numpy()))
    shown = [figure(total).expected for *_, total in page.rows("#sample tbody tr")]
    assert shown == pytest.approx(expected[0].tolist(), 6e-3, 6e-3)
    assert "Sum of" not in page.text("#sample")


@pytest.mark.parametrize("kind", TABLES)
def test_one_measure_of_fit_runs_through_the_page(show, kind):
    page = show(kind)
    model = Model.load_from_checkpoint(page.out / "model.ckpt")
    rows = model.rows(torch.tensor(table_of(page).to_numpy())).numpy()
    errors = np.nansum((rows - model.decode({"codes": torch.tensor(page.csv("codes.csv").to_numpy())}).numpy()) ** 2, 1)
    each = errors / np.nansum((rows - np.nanmean(rows, axis=0)) ** 2, axis=1).mean()
    assert page.csv("fit.csv").unexplained.tolist() == pytest.approx(each, rel=1e-3, abs=1e-5)
    assert figures(page.text("#figure-unexplained")) == [each.mean(), 1 - each.mean()]
    assert figures(page.text("#sample .fit")) == [each[0], each.mean()]
    if model.explains.groups:  # Its parts are fitted after the codes, so there is no curve.
        assert not page.texts(".moment")
        return
    curve = page.csv("epochs.csv").unexplained
    moments = [figures(text) for text in page.texts(".moment")[1:]]
    assert all(shown == curve[str(round(epoch.expected))] for epoch, shown in moments)
    assert moments[-1][1] == each.mean()
    assert ("rise" in page.text("#curve-note")) == (curve.diff().max() > 0.002)


def test_the_choice_of_rank_and_the_score_of_filled_cells(show):
    page = show("table")
    shown = [list(map(figure, row)) for row in page.rows("#rank tbody tr")]
    ranks = page.csv("ranks.csv").rename(index=int).reset_index()
    assert shown == ranks.assign(unexplained=1 - ranks.unexplained).to_numpy().tolist()
    page = show("gaps")
    assert figures(page.text("#figure-filling b")) + figures(page.text("#figure-filling span")) == (
        page.csv("filled_score.csv")[["rmse", "rmse_of_column_means"]].iloc[0].tolist()
    )


def test_the_parts_of_images_share_one_scale_beside_their_mean_images(show):
    page = show("images")
    codes, parts = page.csv("codes.csv"), page.csv("parts.csv").to_numpy().reshape(-1, 8, 8)
    images = np.array([Image.open(page.source / name) for name in codes.index]) / 255
    for number, users in enumerate(codes.to_numpy().T == 1):
        expected = parts[number] / parts.max(), images[users].mean(axis=0), images[~users].mean(axis=0)
        for turn, image in enumerate(expected, 1):
            assert pixels(page, f"#part-{number} figure:nth-child({turn}) img") == pytest.approx(image, abs=0.003)
    assert pixels(page, "#sample figure:nth-child(1) img") == pytest.approx(images[0], abs=0.003)
    copy = np.tensordot(codes.iloc[0], parts, 1).clip(0, 1)
    assert pixels(page, "#sample figure:nth-child(2) img") == pytest.approx(copy, abs=0.003)


@pytest.mark.parametrize("kind", ["labelled", "patches", "26 classes", "photos"])
def test_a_classifiers_scores_and_its_confusion_matrix(show, kind):
    page = show(kind, set="held-out")
    held_out, scores, decisions = map(page.csv, ["held_out.csv", "scores.csv", "decisions.csv"])
    classes = page.texts("#confusion tbody th span")
    confusion = metrics.confusion_matrix(held_out.label, held_out.prediction, labels=classes)
    assert list(map(int, page.texts("#confusion .cell"))) == confusion.ravel().tolist()
    balanced = metrics.balanced_accuracy_score(held_out.label, held_out.prediction)
    assert figure(page.text("#figure-balanced-accuracy b")) == balanced
    assert figure(page.text("#figure-accuracy b")) == (held_out.label == held_out.prediction).mean()
    assert figure(page.text("#figure-baseline b")) == scores.balanced_accuracy[1:].max()
    shown = [figures(" ".join(row[1:])) for row in page.rows("#score-table tbody tr")]
    columns = ["balanced_accuracy", "margin", "auc", "accuracy", "seconds"]
    assert shown == scores.assign(margin=100 * scores.margin)[columns].to_numpy().tolist()
    assert sorted(decisions.index[decisions.held_out == 1]) == sorted(held_out.index)
    for name, label, predicted, probability in page.rows("#sample-list tbody tr"):
        assert [label, predicted.removeprefix("✗ ")] == held_out.loc[name].tolist()
        assert figure(probability) == decisions.probability[name]


def test_the_grounds_for_a_mistake_add_up_to_its_margin_over_the_true_class(show):
    page = show("26 classes")
    wrong, predictions = page.csv("held_out.csv").query("label != prediction").label, page.csv("predictions.csv")
    beaten_by = {
        name: (predictions.loc[name][1:] > predictions[f"probability_{own}"][name]).sum() for name, own in wrong.items()
    }
    name, table = next(name for name, count in beaten_by.items() if count == 2), table_of(page)  # No runner-up.
    page.open(sample=name)
    probabilities = predictions.loc[name].iloc[1:].rename(lambda own: own.removeprefix("probability_"))
    shown = page.rows("#sample .probabilities tbody tr")
    assert [figure(probability) for _, probability in shown] == [probabilities[label] for label, _ in shown]
    predicted, rival = probabilities.idxmax(), wrong[name]
    assert page.text("#sample h4") == f"Why {predicted} rather than {rival}"
    means = table.groupby(page.csv("decisions.csv").label).mean()
    *features, bias, margin = page.rows("#sample .grounds tbody tr")
    for feature, *cells, _ in features:
        assert list(map(figure, cells)) == [table[feature][name], means[feature][predicted], means[feature][rival]]
    assert figure(margin[-1]) == np.log(probabilities[predicted] / probabilities[rival])
    terms = [float(row[-1].replace("−", "-")[:5]) for row in [*features, bias]]
    assert sum(terms) == pytest.approx(figure(margin[-1]).expected, abs=0.035)


def test_a_classifiers_cards_are_the_most_used_of_each_class(show):
    page = show("labelled")
    sizes = page.csv("codes.csv").sum().to_numpy().reshape(2, 3)
    expected = [3 * label + part for label in (0, 1) for part in np.argsort(-sizes[label], kind="stable")]
    assert page.texts("#parts .chip") == [f"Part {part}" for part in expected if sizes.flat[part]]


def test_the_parts_behind_an_images_class_add_up_to_its_probabilities(show):
    page = show("patches", set="others", order="doubtful")
    name = page.rows("#sample-list tbody tr")[0][0]
    image = torch.tensor(np.array(Image.open(page.source / name)) / 255).float()[None, None]
    found = Model.load_from_checkpoint(page.out / "model.ckpt").explain(image)["contributions"][0]
    parts = [int(text.split()[1]) for text in page.texts("#sample .contributions .chip")]
    assert list(map(figure, page.texts("#sample .weight"))) == found[parts].tolist()
    rival, predicted = sorted(page.csv("predictions.csv").loc[name].iloc[1:])[-2:]
    assert figure(page.text("#sample .margin .number")) == np.log(predicted / rival)


def test_a_photos_parts_and_its_decision(show):
    page = show("photos")
    codes, labels = page.csv("codes.csv"), page.csv("decisions.csv").label
    label, heading = page.texts("#parts h3")[0].removeprefix("For class "), page.texts("#parts h4")[0]
    areas, own = codes[f"part_{heading.split()[1]}"], labels == label
    expected = [(areas[own] > 0).mean(), (areas[~own] > 0).mean(), areas[own & (areas > 0)].mean()]
    assert figures(heading)[1:] == expected
    terms = page.csv("evidence.csv").loc[codes.index[0]].set_index("term").value
    assert list(map(figure, page.texts("#sample .weight"))) == terms[terms.index.str.startswith("part_")].tolist()
    assert list(map(figure, page.texts("#sample :is(.bias, .margin) .number"))) == [terms["bias"], terms["margin"]]
    assert terms["margin"] == pytest.approx(np.log(terms.iloc[0] / terms.iloc[1]), abs=1e-3)


def test_a_photo_shows_the_masks_in_its_file(show):
    page = show("photo parts")
    name, part = page.rows("#sample-list tbody tr")[0][0], int(page.texts("#sample .chip")[0].split()[1])
    with np.load(page.out / "masks.npz") as masks:
        mask = masks[name][part]
    assert figure(page.texts("#sample .weight")[0]) == mask.mean()
    assert mask.mean() == pytest.approx(page.csv("codes.csv").loc[name].max())
    layer = pixels(page, "#sample .contributions img + img")
    step = len(layer) // len(mask)
    assert np.array_equal(layer[step // 2 :: step, step // 2 :: step] == 1 / 255, mask)
    assert figure(page.text("#figure-unexplained b")) == float(page.csv("patch_fit.csv").index[0])


def test_the_clusters(show):
    page = show("clusters")
    clusters, centres = page.csv("clusters.csv").cluster, page.csv("centres.csv")
    for number, heading in enumerate(page.texts(".card h4")):
        assert figures(heading) == [number, (clusters == number).sum(), (clusters == number).mean()]
        for name, mean, *_ in page.rows(f".card:nth-child({number + 1}) tbody tr"):
            assert figure(mean) == centres[name].iloc[number]


def test_a_comparison_of_several_ranks_and_seeds(show):
    page = show("comparison")
    (header,), rows = page.rows("#results thead tr"), page.rows("#results tbody tr")
    column = header.index("test accuracy")
    runs = pd.read_csv(page.out / "results.csv").groupby(["model", "rank"])["test/accuracy"]
    assert len(rows) == 4
    for row in rows:
        own = runs.get_group((row[0], int(row[1])))
        assert figures(row[column]) == [own.mean(), own.std()]
