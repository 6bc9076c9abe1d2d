"""Every kind of page: alone, on a phone, in the dark, on paper and by keyboard."""

import re

import pytest

from tests.cli.results import SCRIPT
from tests.report.pages import PHONE, in_both_browsers
from tests.report.results import KINDS

PAPER = 688  # A4 within its margins, in CSS pixels.

# Text that sticks out of its cell, or out of the page. On a screen, a box that scrolls may hold more.
_CUT_OFF = """
const scrolls = (element) => !matchMedia("print").matches && element.closest(".scroll, nav");
const outside = (element) => element.getBoundingClientRect().right > innerWidth + 1 && !scrolls(element);
const spills = (element) => element.matches("td, th") && element.scrollWidth > element.clientWidth + 1;
const shown = [...document.body.querySelectorAll("*")].filter((element) => element.checkVisibility());
return shown.filter((element) => outside(element) || spills(element)).map((element) => element.outerHTML.slice(0, 90));
"""
_SMALLEST_TEXT = """
const texts = [...document.body.querySelectorAll("*")].filter((e) => e.checkVisibility() && e.textContent.trim());
return Math.min(...texts.map((element) => parseFloat(getComputedStyle(element).fontSize)));
"""
# Words of ordinary length that are broken across lines.
_BROKEN_WORDS = """
const broken = [], range = new Range(), texts = document.createTreeWalker(document.body, NodeFilter.SHOW_TEXT);
while (texts.nextNode()) {
  if (!texts.currentNode.parentElement.closest("table")) continue;
  for (const word of texts.currentNode.data.matchAll(/(?<!\\S)[\\w.,]{2,12}(?!\\S)/g)) {
    range.setStart(texts.currentNode, word.index);
    range.setEnd(texts.currentNode, word.index + word[0].length);
    if (range.getClientRects().length > 1) broken.push(word[0]);
  }
}
return broken;
"""
_DEAD_LINKS = """
const isOffered = ([name, value]) =>
  ["sample", "page"].includes(name) || document.querySelector(`[name=${name}] [value="${CSS.escape(value)}"]`);
const lands = (link) =>
  document.getElementById(link.hash.slice(1)) && [...new URLSearchParams(link.search)].every(isOffered);
return [...document.links].filter((link) => !lands(link)).map((link) => link.href);
"""
_COLOURS = "const style = getComputedStyle(document.body); return [style.color, style.backgroundColor]"


def brightness(colour):
    return sum(map(int, colour.removeprefix("rgb(").removesuffix(")").split(","))) / 765


@in_both_browsers
@pytest.mark.parametrize("kind", KINDS)
def test_a_page_stands_alone_and_reads_on_a_phone_in_the_dark_and_on_paper(show, kind):
    page = show(kind)
    assert page.run("return performance.getEntriesByType('resource').length") == 0
    assert page.run("return Promise.all([...document.images].map((image) => image.decode())).then(() => true)")
    assert page.run(_DEAD_LINKS) == []
    ids = page.run("return [...document.querySelectorAll('[id]')].map((element) => element.id)")
    assert len(set(ids)) == len(ids)
    titles = [title for title in page.texts(".card .title") if title]
    assert len(set(titles)) == len(titles)
    assert not {"undefined", "NaN", "nan", "null", "false"} & set(page.element("body").text.replace(".", " ").split())

    assert not re.findall(r"[a-z][.:][A-Z][a-z]+ ", " ".join(page.texts("p, li")))  # A space between sentences is lost.

    page.resize(PHONE, scheme="dark")
    assert (page.run(_CUT_OFF), page.run(_BROKEN_WORDS)) == ([], [])
    assert page.run(_SMALLEST_TEXT) >= 12
    ink, paper = map(brightness, page.run(_COLOURS))
    assert paper < 0.2 < 0.8 < ink
    if page.browser.name == "firefox":  # It cannot be told to lay a page out as for print.
        return

    page.resize(PAPER, "print", "dark")
    assert page.run(_CUT_OFF) == []
    assert page.run("return [...document.querySelectorAll('details > *')].every((e) => e.checkVisibility())")
    assert page.run("return [...document.querySelectorAll('.lines:has(th)')].every((table) => table.tHead)")
    assert brightness(page.run(_COLOURS)[1]) == 1


@in_both_browsers
@pytest.mark.parametrize("kind", ["table", "labelled"])
def test_a_users_markup_stays_text(show, kind):
    markup = "<img src=x onerror=alert(1)>"
    page = show(kind, find=markup, label="<b>0</b>" if kind == "table" else "")
    assert page.browser.title == "sales.csv · qnbmf report"
    assert (len(page.texts("script")), page.texts("img")) == (2, [])
    assert page.text("#sample h3") == f"Row {markup}"
    assert SCRIPT in page.texts("#sample td")
    assert kind == "table" or "Class <b>0</b>" in page.texts("#parts h3")


@in_both_browsers
def test_the_replay_pauses_yields_to_the_keyboard_and_announces_its_epoch(show):
    from selenium.webdriver import Keys

    page = show("spending")
    page.run(
        "window.setInterval = (step) => ((window.tick = step), 1); window.clearInterval = () => (window.tick = null)"
    )
    slider, button = page.element("#replay input"), page.element("#replay button")

    epochs = [text.split(":")[0] for text in page.texts(".moment")]
    assert epochs[-1] == f"After epoch {page.csv('epochs.csv').index[-1]}" != f"After epoch {len(epochs) - 1}"

    def after_a_tick():
        page.run("window.tick?.()")
        assert page.run("return [...document.querySelectorAll('.frame')].findIndex((e) => !e.hidden)") == int(
            slider.get_attribute("value")
        )
        return slider.get_attribute("aria-valuetext").split(":")[0], button.text

    assert after_a_tick() == (epochs[-1], "Play")
    button.send_keys(Keys.ENTER)
    assert after_a_tick() == (epochs[1], "Pause")
    button.send_keys(Keys.SPACE)
    assert after_a_tick() == (epochs[1], "Play")
    button.send_keys(Keys.SPACE)
    assert after_a_tick() == (epochs[2], "Pause")
    slider.send_keys(Keys.HOME)
    assert after_a_tick() == (epochs[0], "Play")
    slider.send_keys(Keys.END, Keys.LEFT)
    button.click()
    assert after_a_tick() == (epochs[-1], "Play")


def test_a_comparisons_charts_keep_their_size_on_a_phone_and_follow_dark_mode(show):
    page = show("comparison")
    page.resize(PHONE, scheme="dark")
    script = """
    const look = (plot) => plot.decode().then(() => [plot.width / plot.naturalWidth, getComputedStyle(plot).filter]);
    return new Promise(requestAnimationFrame).then(() => Promise.all([...document.querySelectorAll(".plot")].map(look)))
    """
    plots = page.run(script)
    assert len(plots) == 3
    assert all(scale > 0.9 and "invert" in effect for scale, effect in plots)


@in_both_browsers
def test_a_comparison_names_its_data_and_keeps_each_rows_model_and_rank_in_view_on_a_phone(show):
    page = show("comparison")
    page.resize(PHONE)
    assert "Data: Iris." in page.text("header")
    script = """
    document.querySelector("#results .scroll").scrollLeft = 10000;
    const cell = document.querySelector("#results tbody td"), box = cell.getBoundingClientRect();
    return [box.left >= 0 && box.right < innerWidth, cell.textContent, getComputedStyle(cell, "::after").display];
    """
    assert page.run(script) == [True, "_x", "block"]
    assert page.element("#results tbody td").get_attribute("data-setting") == "rank: 2"
