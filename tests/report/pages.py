"""A report in a real browser, and the files beside it."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

import pandas as pd
import pytest

PHONE = 360  # In CSS pixels.
in_both_browsers = pytest.mark.parametrize("browser", ["chromium", "firefox"], indirect=True)

_WAIT = """
const done = arguments[0], section = document.getElementById("samples");
const check = () => (!section || section.getAttribute("aria-busy") === "false" ? done() : setTimeout(check, 5));
check();
"""
_ROWS = """
const text = (cell) => cell.textContent.replace(/\\s+/g, " ").trim();
const cells = (row) => [...row.cells].filter((cell) => !cell.matches(".wide")).map(text);
return [...document.querySelectorAll(arguments[0])].map(cells);
"""


@dataclass
class Page:
    browser: Any
    path: Path
    out: Path | None = None
    source: Path | None = None

    def open(self, **query):
        self.resize(1200)
        self.browser.get(f"{self.path.as_uri()}?{urlencode(query)}")
        return self.settled()

    def settled(self):
        self.browser.execute_async_script(_WAIT)
        return self

    def resize(self, width, media="screen", scheme="light"):
        """Set the viewport. Firefox stays a dark screen."""
        if self.browser.name == "firefox":
            viewport = {"width": width, "height": 900}
            self.browser.browsing_context.set_viewport(context=self.browser.current_window_handle, viewport=viewport)
            return
        size = {"width": width, "height": 900, "deviceScaleFactor": 1, "mobile": False}
        self.browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", size)
        features = [{"name": "prefers-color-scheme", "value": scheme}]
        self.browser.execute_cdp_cmd("Emulation.setEmulatedMedia", {"media": media, "features": features})

    def run(self, script, *arguments):
        return self.browser.execute_script(script, *arguments)

    def element(self, selector):
        return self.browser.find_element("css selector", selector)

    def click(self, selector):
        self.run("document.querySelector(arguments[0]).click()", selector)
        return self.settled()

    def texts(self, selector):
        texts = self.run("return [...document.querySelectorAll(arguments[0])].map((e) => e.textContent)", selector)
        return [" ".join(text.split()) for text in texts]

    def text(self, selector):
        (text,) = self.texts(selector)
        return text

    def rows(self, selector):
        """Return the text of each cell, bars aside, of the rows that `selector` finds."""
        return self.run(_ROWS, selector)

    def listed(self):
        """Return the lines of every page of the sample browser's list."""
        rows = self.rows("#sample-list tbody tr")
        while self.texts("[data-step='1'][aria-disabled='false']"):
            rows += self.click("[data-step='1']").rows("#sample-list tbody tr")
        return rows

    def csv(self, name, **options):
        """Read a file of the result by its first column, without the apostrophes that keep text from being run."""
        frame = pd.read_csv(self.out / name, converters={0: str}, keep_default_na=False, **options)
        frame = frame.set_index(frame.columns[0])
        return frame.rename(index=_bare, columns=_bare)


def _bare(name):
    return name.removeprefix("'")


def figures(text):
    """Return the numbers in `text`, each equal to any value that rounds to it."""
    found = []
    for bound, number, decimals, unit in re.findall(r"([<>]?)([-+]?\d[\d,]*(\.\d+)?)(%?)", text.replace("−", "-")):
        scale, step = 0.01 if unit else 1, 10.0 ** -max(0, len(decimals) - 1)
        found.append(
            pytest.approx(float(number.replace(",", "")) * scale, rel=1e-6, abs=(1 if bound else 0.56) * step * scale)
        )
    return found


def figure(text):
    """Return the first of the `figures` in `text`."""
    return figures(text)[0]
