"""The figures on each kind of page, worked out from the data and the files beside it."""

import base64
import io
import re
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from sklearn import metrics

from qnbmf.models import Model
from tests.report.pages import figure, figures, in_both_browsers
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
            name = name.rstrip(" ↑↓")
            expected = [table[name][users].mean(), table[name][~users].mean(), parts[name][part]]
            assert list(map(figure, shown)) == expected[: len(shown)]  # A group's card has no column of what it adds.
        assert len(rows) == table.shape[1] or f"{len(rows)} of {table.shape[1]} features" in page.text(card)
    shown = [[*map(figure, checks), verdict] for _, *checks, verdict in page.rows("#trust tbody tr")]
    assert shown == trust[["stability", "tie", "valley", "verdict"]].to_numpy().tolist()
    assert figures(page.text("#figure-trusted b")) == [(trust.verdict == "trusted").sum(), len(trust)]
    idle = (codes.sum(axis=1) == 0).mean()
    assert list(map(figure, page.texts("#figure-idle b"))) == ([idle] if idle else [])
    assert bool(page.texts("#idle")) == (idle > 0)
    if page.texts("#overlaps"):
        together = (codes.T @ codes / codes.sum().to_numpy()[:, None]).to_numpy()
        assert list(map(figure, page.texts("#overlaps .cell"))) == together[~np.eye(len(parts), dtype=bool)].tolist()
        assert figure(page.text("#figure-per-sample b")) == codes.sum(axis=1).mean()
        counts = codes.value_counts().tolist()
        assert [figure(row[1]) for row in page.rows("#combinations tr")] == counts[:8]
        assert figures(page.text("#overlaps h3")) == ([8, len(counts)] if len(counts) > 8 else [])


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
    assert "Combining its parts" in page.text("header")


@pytest.mark.parametrize("kind", TABLES)
def test_one_measure_of_fit_runs_through_the_page(show, kind):
    page = show(kind)
    model = Model.load_from_checkpoint(page.out / "model.ckpt")
    rows = model.rows(torch.tensor(table_of(page).to_numpy())).numpy()
    errors = np.nansum((rows - model.decode({"codes": torch.tensor(page.csv("codes.csv").to_numpy())}).numpy()) ** 2, 1)
    each = errors / np.nansum((rows - np.nanmean(rows, axis=0)) ** 2, axis=1).mean()
    assert page.csv("fit.csv").unexplained.tolist() == pytest.approx(each, rel=1e-3, abs=1e-5)
    assert figure(page.text("#figure-explained")) == max(0, 1 - each.mean())
    assert figures(page.text("#sample .fit"))[:2] == [each[0], np.median(each)]
    if kind != "spending":  # Groups' parts are fitted after training, and planted parts are right from the start.
        assert not page.texts("#replay")
        return
    curve = page.csv("epochs.csv").unexplained
    moments = [figures(text) for text in page.texts(".moment")[1:]]
    assert all(shown == curve[str(round(epoch.expected))] for epoch, shown in moments)
    assert moments[-1][1] == each.mean()
    assert ("rise" in page.text("#curve-note")) == (curve.diff().max() > 0.002)


def test_a_row_is_compared_with_the_typical_row_and_not_with_a_mean_that_a_few_rows_drive(show):
    page = show("spending")
    fits = page.csv("fit.csv").unexplained.sort_values()
    assert figure(f"{fits.median():.0%}") != fits.mean()
    for place, verdict in ((len(fits) // 2, "A typical fit."), (-1, "An unusually poor fit.")):
        text = page.open(sample=fits.index[place]).text("#sample .fit")
        assert text.startswith(verdict)
        assert figures(text)[:2] == [fits.iloc[place], fits.median()]
    assert (figures(text)[2], text.endswith("fit better.")) == (1 - 1 / len(fits), True)


def test_the_chosen_rank_has_the_longest_bar_and_its_score_follows_from_the_page(show):
    page = show("table")
    shown = [list(map(figure, row)) for row in page.rows("#rank tbody tr")]
    ranks = page.csv("ranks.csv").rename(index=int).reset_index()
    ranks["explained"] = (1 - ranks.unexplained).clip(0)
    assert shown == ranks[["rank", "explained", "reliability", "score"]].to_numpy().tolist()
    expected = ranks.explained * ranks.reliability * 0.99 ** ranks["rank"]
    assert ranks.score.tolist() == pytest.approx(expected.tolist(), rel=0.05)
    first, second = ranks.sort_values("score", ascending=False, kind="stable")[["rank", "score"]].to_numpy()[:2]
    assert figures(page.text("#rank-answer")) == [*first, *second]
    bars = page.run("return [...document.querySelectorAll('#rank .bar span')].map((bar) => bar.offsetWidth)")
    assert ranks["rank"][np.argmax(bars)] == first[0] == len(page.csv("parts.csv"))


def test_each_part_gets_a_sentence_in_the_tables_own_words(show):
    page = show("customers")
    table, codes = pd.read_csv(page.source), page.csv("codes.csv").to_numpy(bool)
    offline = int(np.argmax([(table.internet[users] == "none at all").mean() for users in codes.T]))
    assert "these have internet “none at all” more often (100% against 0%)" in page.text(f"#part-{offline} .sentence")
    assert page.rows(f"#part-{offline} tbody tr")[0][0].endswith("and 6 more with the same figures")
    cards = [{row[0] for row in page.rows(f"#part-{part} tbody tr")} for part in range(codes.shape[1])]
    assert len(set(map(frozenset, cards))) == len(cards) == len(page.texts("#parts .sentence"))
    churns, text = table.churn == "Yes", page.text(f"#part-{offline} .annotations")
    assert "churn “Yes” less often" in text
    assert figures(text) == [churns[codes[:, offline]].mean(), churns[~codes[:, offline]].mean()]


def test_exclusive_parts_are_their_groups_means_and_the_details_say_so(show):
    page = show("customers")
    table, parts = pd.get_dummies(pd.read_csv(page.source), prefix_sep="="), page.csv("parts.csv")
    means = table[parts.columns].groupby(page.csv("codes.csv").to_numpy().argmax(axis=1)).mean()
    np.testing.assert_allclose(parts, means, rtol=1e-4, atol=1e-4)
    details = page.text("#files")
    assert "Each part is the mean of its group." in details
    assert "the mean of each feature in its group" in details
    assert not re.search(r"\badds?\b", details, re.IGNORECASE)


def test_the_score_of_filled_cells(show):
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
    assert page.texts(".figures b")[0] == page.text("#figure-accuracy b")
    assert figure(page.text("#figure-baseline b")) == scores.accuracy[1:].max()
    shown = [figures(" ".join(row[1:])) for row in page.rows("#score-table tbody tr")]
    columns = ["accuracy", "accuracy_margin", "balanced_accuracy", "auc", "seconds"]
    assert shown == scores.assign(accuracy_margin=100 * scores.accuracy_margin)[columns].to_numpy().tolist()
    assert sorted(decisions.index[decisions.held_out == 1]) == sorted(held_out.index)
    for name, label, predicted, probability in page.rows("#sample-list tbody tr"):
        assert [label, predicted.removeprefix("✗ ")] == held_out.loc[name].tolist()
        assert figure(probability) == decisions.probability[name]


def test_with_balanced_classes_the_headline_is_the_balanced_accuracy(show):
    page = show("customer classes")
    held_out, scores = page.csv("held_out.csv"), page.csv("scores.csv")
    balanced = metrics.balanced_accuracy_score(held_out.label, held_out.prediction)
    assert page.texts(".figures span")[0].startswith("balanced accuracy")
    assert figures(page.texts(".figures b")[0] + page.texts(".figures span")[0]) == [
        balanced,
        100 * scores.margin.iloc[0],
    ]
    assert figure(page.rows("#score-table tbody tr")[0][1]) == balanced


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
    assert page.text("#sample .why") == f"Why {predicted} rather than {rival}"
    means = table.groupby(page.csv("decisions.csv").label).mean()
    *features, margin = page.rows("#sample .grounds tbody tr:not(.rest, .bias)")
    for feature, *cells, _ in features:
        assert list(map(figure, cells)) == [table[feature][name], means[feature][predicted], means[feature][rival]]
    assert figure(margin[-1]) == np.log(probabilities[predicted] / probabilities[rival])


@in_both_browsers
@pytest.mark.parametrize("kind", ["customer classes", "patches", "photos"])
def test_the_amounts_on_a_decisions_card_add_up_to_the_last_digit(show, kind):
    page = show(kind, order="doubtful")
    holds_only_rows = """
    return [...document.querySelectorAll("#sample tbody")].flatMap((body) => [...body.childNodes]).every((e) => e.cells)
    """
    for _ in range(2):  # Folded, and then with every feature.
        rows = page.rows("#sample :is(.grounds, .sum) tr:has(td)")
        *terms, total = (Decimal(row[-1].replace("−", "-")) for row in rows)
        assert sum(terms) == total
        assert page.run(holds_only_rows)
        page.run("document.querySelector('#sample .grounds ~ button')?.click()")


def test_each_of_two_classes_has_one_colour_on_every_card(show):
    page, colours = show("customer classes"), set()
    script = """
    const colour = (element, property) => getComputedStyle(element)[property];
    const names = [...document.querySelectorAll(".why b")];
    const bar = (row) => colour(row.querySelector(".bar span"), "backgroundColor");
    const rows = (table) => [...document.querySelectorAll(`#sample ${table} tr:has(.bar)`)];
    const evidence = rows(".grounds").filter((row) => /[+−]/.test(row.lastChild.textContent));
    return [
      ...names.map((name) => [name.textContent, colour(name, "color")]),
      ...rows(".probabilities").map((row) => [row.cells[0].textContent, bar(row)]),
      ...evidence.map((row) => [names[+row.lastChild.textContent.startsWith("−")].textContent, bar(row)]),
    ];
    """
    for name in set(page.csv("decisions.csv").predicted):
        colours |= set(map(tuple, page.open(predicted=name).run(script)))
    assert len(colours) == len(dict(colours)) == len(set(dict(colours).values())) == 2


def test_a_map_of_evidence_has_the_colours_that_its_key_names(show):
    page = show("patches")
    model = Model.load_from_checkpoint(page.out / "model.ckpt")
    decisions = page.csv("decisions.csv").query("label == predicted")
    for name, predicted in decisions.predicted.drop_duplicates().items():
        key = page.open(sample=name).text("#sample .faded + figcaption")
        image = torch.tensor(np.array(Image.open(page.source / name)) / 255).float()[None, None]
        strongest = int(model.explain(image)["evidence"].argmax())
        red, _, blue, _ = pixels(page, "#sample .faded img + img").reshape(-1, 4)[strongest]
        assert f"{'Orange' if red > blue else 'Blue'} counts for {predicted}." in key


def test_a_classs_part_is_compared_with_the_rest_of_that_class(show):
    page = show("customer classes")
    table, codes, predicted = table_of(page), page.csv("codes.csv") == 1, page.csv("decisions.csv").predicted
    for label, chip in zip(
        sorted(set(predicted)), page.texts("#parts h3 + .cards .card:first-child .chip"), strict=True
    ):
        users, card = codes[f"part_{chip.split()[1]}"], f"#part-{chip.split()[1]}"
        others = (predicted == label) & ~users
        assert figures(page.text(f"{card} .size")) == [users.sum(), users[predicted == label].mean()]
        for name, *shown in page.rows(f"{card} tbody tr"):
            values = table[re.split(" [↑↓]", name)[0]]
            assert list(map(figure, shown)) == [values[users].mean(), values[others].mean()]
    assert "are of class" not in page.text("#parts")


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
    assert figure(page.text("#sample .margin .number")) == terms["margin"]
    assert terms["margin"] == pytest.approx(np.log(terms.iloc[0] / terms.iloc[1]), abs=1e-3)


@in_both_browsers
def test_a_photo_is_striped_everywhere_but_in_the_mask_in_its_file_and_a_key_says_so(show):
    page = show("photo parts")
    name, part = page.rows("#sample-list tbody tr")[0][0], int(page.texts("#sample .chip")[0].split()[1])
    card = page.element("#parts a.masked")
    with np.load(page.out / "masks.npz") as masks:
        mask, carded = masks[name][part], masks[card.get_attribute("title")][int(page.texts("#parts h4")[0].split()[1])]
    script = """
    const canvas = document.querySelector("#sample .masked canvas");
    return [...canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height).data];
    """
    assert np.array_equal(np.reshape(page.run(script), (*mask.shape, 4))[..., 3] == 0, mask)
    assert np.array_equal(pixels(page, "#parts .masked img + img")[..., 1] == 0, carded)
    assert "repeating" in page.element("#sample .masked canvas").value_of_css_property("mask-image")
    assert page.texts(".legend") == ["Clear: the part is here. Striped: it is not."] * 2
    assert figure(page.text("#figure-explained b")) == 1 - float(page.csv("patch_fit.csv").index[0])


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
