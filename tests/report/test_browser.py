"""Finding and listing samples."""

import re
from urllib.parse import parse_qsl

import numpy as np
import pandas as pd
import pytest
import torch

from qnbmf.datamodules.samples import Samples
from qnbmf.models import NBMF
from qnbmf.report import browser as sample_browser
from qnbmf.report.findings import Findings, Replay
from qnbmf.report.listing import Listing
from qnbmf.report.page import render
from qnbmf.report.usage import Usage
from qnbmf.schema import Schema
from tests.report.pages import PHONE, Page, figure, figures, in_both_browsers
from tests.report.results import ITEMS


@in_both_browsers
def test_the_keyboard_finds_a_sample_and_the_address_keeps_it(show):
    from selenium.webdriver import Keys

    page = show("table", part="none", order="worst")
    page.element("[name=find]").send_keys("C7")
    assert [row[0] for row in page.settled().listed()] == ["c7", *(f"c{number}" for number in range(70, 80))]
    assert page.text("#sample h3") == "Row c7"
    page.element("[data-step='1']").send_keys(Keys.TAB, Keys.TAB, Keys.ENTER)
    assert page.settled().text("#sample h3") == "Row c70"
    assert page.browser.switch_to.active_element.text == "c70"
    page.click("nav a[href='#parts']").browser.refresh()
    assert (page.settled().text("#sample h3"), page.text("#sample-count")) == ("Row c70", "11 of 80 rows")
    page.browser.back()
    page.browser.back()
    assert page.settled().text("#sample h3") == "Row c7"
    assert page.open(sample="c800").text("#sample") == "No row on this page has the ID c800."


def test_samples_are_listed_by_part_and_by_fit(show):
    page = show("table")
    codes, fits = page.csv("codes.csv"), page.csv("fit.csv").unexplained
    assert [row[0] for row in page.click("#part-1 .size a").listed()] == list(codes.index[codes.part_1 == 1])
    assert [row[0] for row in page.click("#idle a").listed()] == list(codes.index[codes.sum(axis=1) == 0])
    rows = page.open(order="worst").listed()
    assert sorted(row[0] for row in rows) == sorted(fits.index)
    assert list(fits[[row[0] for row in rows]]) == sorted(fits, reverse=True) == [figure(row[-1]) for row in rows]


def test_the_list_names_each_rows_parts(show):
    page = show("table")
    codes = page.csv("codes.csv")
    assert {0, 1, 2} <= set(codes.sum(axis=1))
    for name, *_, shown, _ in page.listed():
        parts = np.flatnonzero(codes.loc[name]).astype(str)
        assert shown == {0: "none", 1: "Part "}.get(len(parts), "Parts ") + ", ".join(parts)


def test_images_are_listed_by_how_much_of_them_a_part_covers(show):
    page = show("patches")
    fractions = page.csv("codes.csv").part_3
    rows = page.click("#part-3 a").listed()
    assert len(rows) == (fractions > 0).sum()
    assert list(fractions[[row[0] for row in rows]]) == [figure(row[-1]) for row in rows]
    assert np.diff(fractions[[row[0] for row in rows]]).max() < 0.005


@in_both_browsers
@pytest.mark.parametrize("kind", ["patches", "photos", "photo parts"])
def test_an_image_opened_from_a_parts_list_shows_that_part_first_and_then_all_its_others(show, kind):
    page = show(kind)
    name, areas = next(page.csv("codes.csv").rename(columns=lambda part: part.replace("part_", "Part ")).iterrows())
    areas = areas[areas > 0]
    page.open(part=areas.idxmin().split()[1], sample=name)
    assert page.texts("#sample .chip")[0] == areas.idxmin() != areas.idxmax()
    if len(areas) > 6:
        page.click("#sample .used + button")
    shown = dict(zip(page.texts("#sample .used .chip"), map(figure, page.texts("#sample .area")), strict=True))
    assert shown == areas.to_dict()


@pytest.mark.parametrize("kind", ["photos", "split photos", "photo parts"])
def test_a_photo_card_lists_exactly_the_photos_that_it_counts_and_shows(show, kind):
    page = show(kind)
    codes = page.csv("codes.csv")
    labels = page.csv("decisions.csv").label if kind != "photo parts" else None
    links = page.run("return [...document.querySelectorAll('.list-all a')].map((link) => [link.search, link.text])")
    assert len(links) >= 3
    for number, (search, text) in list(enumerate(links))[::3]:
        query = dict(parse_qsl(search[1:]))
        has = (codes[f"part_{query['part']}"] > 0) & (labels is None or labels == query["label"])
        listed = [row[0] for row in page.open(**query).listed()]
        assert (sorted(listed), figure(text)) == (sorted(codes.index[has]), has.sum())
        card = page.browser.find_elements("css selector", ".card:has(.list-all)")[number]
        photo = card.find_element("css selector", "a.masked")
        assert photo.get_attribute("title") in listed
    page.run("arguments[0].click()", photo)
    assert page.settled().text("#sample h3") == f"Photo {photo.get_attribute('title')}"


def test_a_misclassified_row_is_in_the_list_of_every_part_that_its_card_names(show):
    page = show("26 classes", set="mistakes")
    name, codes = page.rows("#sample-list tbody tr")[0][0], page.csv("codes.csv")
    parts = [int(text.split()[1]) for text in page.texts("#sample .chip")]
    assert parts == np.flatnonzero(codes.loc[name]).tolist() != []
    for part in parts:
        assert name in [row[0] for row in page.open(part=part).listed()]


@in_both_browsers
def test_searching_for_an_item_finds_its_parts(show):
    page = show("baskets")
    page.element("[name=find]").send_keys(ITEMS[-1].upper())
    has = pd.Series(page.source.read_text().splitlines()).str.contains(ITEMS[-1])
    codes = page.csv("codes.csv").reset_index(drop=True) == 1
    part = codes.corrwith(has).idxmax()
    assert page.settled().texts("#found-features .chip")[0] == part.replace("part_", "Part ")
    assert figures(page.texts("#found-features p")[0])[-2:] == [has[codes[part]].mean(), has[~codes[part]].mean()]
    assert page.open(find="no such item").text("#found-features") == ""


@in_both_browsers
@pytest.mark.parametrize(
    ("link", "target"), [("#sample-list tr:nth-child(3) a", "#sample"), ("a[href='#trust']", "#trust")]
)
def test_a_reload_on_a_phone_comes_back_to_the_same_place(show, link, target):
    page = show("baskets")
    page.resize(PHONE)
    top = """
    const top = () => document.querySelector(arguments[0]).getBoundingClientRect().top;
    return new Promise(requestAnimationFrame).then(() => new Promise(requestAnimationFrame)).then(top);
    """
    assert 0 <= page.click(link).run(top, target) < 100
    page.browser.refresh()
    assert 0 <= page.settled().run(top, target) < 100


@pytest.mark.parametrize("kind", ["26 classes", "40 classes"])
def test_every_mistake_is_listed_and_a_cell_of_the_confusion_matrix_leads_to_its_own(show, kind):
    page = show(kind)
    held_out = page.csv("held_out.csv")
    wrong = held_out[held_out.label != held_out.prediction]
    assert figures(page.text("#mistakes a")) == [len(wrong), len(held_out)]
    assert [row[0] for row in page.click("#mistakes a").listed()] == list(wrong.index)
    rows = page.click("#confusion .wrong a, #confusion .number a").listed()
    label, predicted = held_out.loc[rows[0][0]]
    assert [row[0] for row in rows] == list(wrong.index[(wrong.label == label) & (wrong.prediction == predicted)])
    assert page.text("#sample .answer").endswith(f"✗ Its true class is {label}. This row was held out of training.")
    assert label in page.texts("#sample .probabilities td")


def test_cut_lists_say_how_much_they_hold(show):
    page = show("40 classes")
    wrong = page.csv("held_out.csv").query("label != prediction")
    assert f"These are 15 of {len(wrong.drop_duplicates())} kinds of mistake" in page.text("#mistakes")
    assert len(page.rows("#confusion tbody tr")) == 15
    assert figures(page.text("#cut-parts")) == [len(page.texts("#parts .card")), len(page.csv("parts.csv"))]
    assert f"{len(page.rows('#sample .probabilities tbody tr'))} of 40 classes" in page.text("#sample")


def test_a_basket_shows_all_its_items(show):
    page = show("baskets", sample="90")
    assert "40 of 90 features: 40 of its 45 nonzero ones" in page.text("#sample")
    rows = page.click("#sample button").rows("#sample tbody tr")
    assert sorted(name for name, value, _ in rows if value == "yes") == ITEMS[45:]
    assert "all of its 45 nonzero ones" in page.text("#sample")


@pytest.fixture(scope="module")
def large():
    """30,000 rows of 40 values that do not compress, with a model that needed no training."""
    rng = np.random.default_rng(0)
    codes, basis = (rng.random((30_000, 12)) < 0.3).astype(np.uint8), rng.random((12, 40), np.float32)
    values = codes @ basis + rng.random((30_000, 40), np.float32)
    model = NBMF(12, scaling="none")
    model.adopt(Schema((40,)))
    model.basis.data = torch.tensor(basis)
    (usage := Usage(model)).add(torch.tensor(values), None, {"codes": torch.tensor(codes)})
    samples = Samples(values, ids=np.array([f"customer {row}" for row in range(30_000)]))
    listing = Listing(samples.names, usage.packed_codes, False, unexplained=usage.unexplained_by_sample)
    return Findings("large", model, samples, usage, listing, Replay({0: model.parts}), [])


def opened(browser, path, findings, **query):
    path.write_text(render(findings, {}), "utf-8")
    return Page(browser, path).open(**query)


def test_thirty_thousand_rows_fit_whole_into_fifteen_megabytes(browser, tmp_path, large):
    page = opened(browser, tmp_path / "large.html", large, find="customer 29876")
    assert page.path.stat().st_size < 15e6
    assert "All 30,000 rows are here" in page.text("#samples > p")
    shown = [[float(value), figure(total)] for _, value, total in page.rows("#sample tbody tr")]
    sums = large.usage.codes[29876] @ large.model.parts.numpy()
    assert [value for value, _ in shown] == pytest.approx(large.samples.data[29876], rel=1e-6)
    assert [total for _, total in shown] == sums.tolist()


def test_past_its_size_a_page_says_what_it_left_out_and_keeps_the_worst_fits(browser, tmp_path, large, monkeypatch):
    monkeypatch.setattr(sample_browser, "MOST_BYTES", 800_000)
    monkeypatch.setattr("qnbmf.report.listing._MOST_SAMPLES", 5000)
    page = opened(browser, tmp_path / "cut.html", large, order="worst")
    assert page.path.stat().st_size < 810_000
    detailed = re.search(r"lists 5,000 of 30,000 rows, and has the details of ([\d,]+)\.", page.text("#samples > p"))[1]
    assert page.text("#sample h3") == f"Row customer {large.listing.unexplained.argmax()}"
    assert len(page.rows("#sample tbody tr")) == 40
    order = large.listing.by_priority()
    page.open(sample=f"customer {order[-1]}")
    assert f"details of {detailed} of 30,000 rows, and not of this one" in page.text("#sample")
    page.open(sample=f"customer {np.setdiff1d(range(30_000), order)[0]}")
    assert page.text("#sample").endswith("Every row has a line in codes.csv and fit.csv.")
