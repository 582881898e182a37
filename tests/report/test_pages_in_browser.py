"""The work list and the training report, in headless Chromium."""

import os
import re
import shutil
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from conftest import skip_or_fail
from growing_fleets import LOG_COLUMNS, make_log_until
from selenium import webdriver
from selenium.webdriver.common.by import By
from selenium.webdriver.support.select import Select

from harness import predict, tune

pytestmark = [pytest.mark.slow, pytest.mark.unpatched]

BROWSER_ARGUMENTS = ["--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync",
                     "--disable-background-networking", "--disable-component-update"]  # fmt: skip
DESKTOP_WIDTH, PHONE_WIDTH = 1366, 390
MARKUP_NAME = "</script><b id=injected>P</b>"


@pytest.fixture(scope="module")
def browser():
    if not ((binary := shutil.which("chromium")) and (driver := shutil.which("chromedriver"))):
        skip_or_fail(
            "chromium and chromedriver are not on PATH. Debian's packages are chromium and chromium-driver."
        )
    options = webdriver.ChromeOptions()
    options.binary_location = binary
    for argument in BROWSER_ARGUMENTS + ["--no-sandbox"] * (os.geteuid() == 0):
        options.add_argument(argument)
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as browser:
        yield browser


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    out = tmp_path_factory.mktemp("run")
    return tune(make_log_until(200), **LOG_COLUMNS, horizons=["14d"], budget=2, jobs=1, out=out)


@pytest.fixture(scope="module")
def work_list(trained, tmp_path_factory):
    log = make_log_until(280).replace({"P-050": MARKUP_NAME})
    return predict(trained.model, log, out=tmp_path_factory.mktemp("list"))


def open_page(browser, path, width=DESKTOP_WIDTH):
    """Load `path`, and check that it has no error, fetches nothing and fits `width`."""
    metrics = {"width": width, "height": 800, "deviceScaleFactor": 1, "mobile": False}
    browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", metrics)
    browser.get(path.resolve().as_uri())
    assert browser.get_log("browser") == []
    assert browser.execute_script("return performance.getEntriesByType('resource').length") == 0
    assert browser.execute_script("return document.documentElement.scrollWidth") <= width


def read_column(browser, heading):
    script = "return [...document.querySelectorAll('#work-list td')].map(td => [td.dataset.heading, td.textContent])"
    return [text for name, text in browser.execute_script(script) if name == heading]


def click_heading(browser, heading):
    browser.find_element(By.XPATH, f"//th/button[text()='{heading}']").click()


@pytest.mark.parametrize("width", [DESKTOP_WIDTH, PHONE_WIDTH])
def test_work_list_shows_every_unit_with_its_provenance(browser, trained, work_list, width):
    open_page(browser, work_list.folder / "predictions.html", width)
    ranked = work_list.rows.sort_values("rank")
    assert MARKUP_NAME in ranked["pump"].tolist()
    assert read_column(browser, "pump") == ranked["pump"].tolist()
    assert not browser.find_elements(By.ID, "injected")
    assert re.match(
        r"vibration rising: [\d.]+, up from [\d.]+ in the last \d+ days", read_column(browser, "Reasons")[0]
    )
    captions = [caption.text for caption in browser.find_elements(By.CSS_SELECTOR, "#provenance, figcaption")]
    assert len(captions) == 1 + len(work_list.trends) > 1
    for fact in ("As of 2024-10-07", trained.model.id, "in days"):
        assert all(fact in caption for caption in captions)
    browser.find_element(By.LINK_TEXT, "trend").click()
    assert "Age (days)" in browser.find_element(By.CSS_SELECTOR, "figure:target").text


def test_work_list_sorts_and_filters(browser, work_list):
    open_page(browser, work_list.folder / "predictions.html")
    ranked = work_list.rows.sort_values("rank")
    for is_ascending in (True, False):
        click_heading(browser, "Age (days)")
        expected = ranked.sort_values("age", ascending=is_ascending, kind="stable")
        assert read_column(browser, "pump") == expected["pump"].tolist()
    Select(browser.find_element(By.ID, "sort")).select_by_visible_text("Rank")
    browser.find_element(By.ID, "search").send_keys("p-0 RISING")
    expected = ranked[ranked["pump"].str.startswith("P-0") & ranked["reasons"].str.contains("rising")]
    assert read_column(browser, "pump") == expected["pump"].tolist() != []
    browser.find_element(By.ID, "minimum").send_keys("50")
    assert read_column(browser, "pump") == expected.query("fail_within_14 >= 0.5")["pump"].tolist()


def test_work_list_of_100000_units_pages_and_filters_by_component(browser, work_list, tmp_path):
    index = np.arange(100_000)
    rows = work_list.rows.iloc[index % len(work_list.rows)].drop(columns="component", errors="ignore")
    rows = rows.assign(pump=pd.Index(index).map("P-{}".format), rank=index + 1)
    rows["fail_within_14"] = np.where(index == 0, np.nan, index / 1e5)
    rows.insert(2, "component", np.array(["seal", "bearing", "motor", "valve"])[index % 4])
    (path := tmp_path / "page.html").write_bytes(
        replace(work_list, rows=rows).format_files("")["predictions.html"]
    )
    open_page(browser, path)
    assert browser.find_element(By.ID, "count").text == "1 to 500 of 100,000 units"
    Select(browser.find_element(By.NAME, "Component")).select_by_visible_text("seal")
    browser.find_element(By.ID, "next").click()
    assert browser.find_element(By.ID, "count").text == "501 to 1,000 of 25,000 that match, of 100,000 units"
    assert read_column(browser, "pump")[:2] == ["P-2000", "P-2004"]
    # Names sort by their numbers, and an unknown probability is neither the lowest nor the highest.
    for heading, expected in [
        ("pump", "P-0"),
        ("pump", "P-99996"),
        ("Fails within 14 days", "P-99996"),
        ("Fails within 14 days", "P-4"),
    ]:
        click_heading(browser, heading)
        assert browser.find_element(By.CSS_SELECTOR, "td.name").text == expected


@pytest.mark.parametrize("width", [DESKTOP_WIDTH, PHONE_WIDTH])
def test_training_report_opens_with_its_verdict(browser, trained, width):
    open_page(browser, trained.folder / "report.html", width)
    assert browser.find_element(By.TAG_NAME, "h2").text == "Is it fit to act on?"
    verdict = browser.find_element(By.CSS_SELECTOR, "h2 + p")
    assert verdict.text.startswith("At 14 days: yes")
    assert verdict.location["y"] < 800
    assert trained.model.id in browser.find_element(By.CSS_SELECTOR, "h1 + p").text
    widths = browser.execute_script("return [...document.images].map(image => image.naturalWidth)")
    assert min(widths) > 0
