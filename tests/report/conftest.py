import os
import shutil

import pytest

from tests.report.pages import Page
from tests.report.results import result

FLAGS = [
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--hide-scrollbars",
]


def _found(*programs):
    paths = list(map(shutil.which, programs))
    if not all(paths):
        pytest.skip(f"{' and '.join(programs)} are not both on the PATH")
    return pytest.importorskip("selenium.webdriver"), *paths


@pytest.fixture(scope="session")
def chromium(tmp_path_factory):
    webdriver, program, driver = _found("chromium", "chromedriver")
    options = webdriver.ChromeOptions()
    options.binary_location = program
    as_root = ["--no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []
    for flag in [*FLAGS, *as_root, f"--user-data-dir={tmp_path_factory.mktemp('profile')}"]:
        options.add_argument(flag)
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as opened:
        yield opened


@pytest.fixture(scope="session")
def firefox():
    webdriver, program, driver = _found("firefox-esr", "geckodriver")
    options = webdriver.FirefoxOptions()
    options.binary_location = program
    options.enable_bidi = True  # Its windows cannot be as narrow as a phone, but BiDi's viewports can.
    options.add_argument("--headless")
    options.set_preference("network.dns.disabled", True)
    options.set_preference("layout.css.prefers-color-scheme.content-override", 0)  # Dark, which it cannot emulate.
    with webdriver.Firefox(options, webdriver.FirefoxService(driver)) as opened:
        yield opened


@pytest.fixture
def browser(request):
    """Chromium, unless a test is marked `in_both_browsers`."""
    return request.getfixturevalue(getattr(request, "param", "chromium"))


@pytest.fixture
def show(browser, tmp_path, tmp_path_factory):
    """Open the report of one kind of result, away from its other files."""

    def open_report(kind, **query):
        source, out = result(kind, tmp_path_factory)
        return Page(browser, shutil.copy(out / "report.html", tmp_path / "alone.html"), out, source).open(**query)

    yield open_report
    assert browser.name == "firefox" or browser.get_log("browser") == []
