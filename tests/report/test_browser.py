"""The report, as Chromium shows it."""

import shutil

import numpy as np
import pandas as pd
import pytest
from playwright.sync_api import sync_playwright

import daskdr
from daskdr.report.wording import MOST_INDICES, with_error
from tests.conftest import skip_unless_ci


@pytest.fixture(scope="module")
def browser():
    if not (program := shutil.which("chromium") or shutil.which("chromium-browser")):
        skip_unless_ci("Chromium is not installed")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@pytest.fixture
def show(browser, tmp_path):
    """Opens a page, and fails the test if that raises an error or asks for anything else."""
    page, events = browser.new_page(offline=True), []
    for event in ("request", "console", "pageerror", "dialog"):
        page.on(event, lambda happened: events.append(happened))

    def opened(text):
        (tmp_path / "report.html").write_text(text, encoding="utf-8")
        page.goto((tmp_path / "report.html").as_uri())
        return page

    yield opened
    page.close()
    assert [getattr(event, "url", event) for event in events] == [
        (tmp_path / "report.html").as_uri()
    ]


@pytest.mark.parametrize(
    ("name", "figures"),
    [
        (
            "pipeline",
            ["Second index", "Eigenvalues", "CSS counts", "Simplified against full index"],
        ),
        ("search", ["Error by number of constants", "Error by number of indices", "Importance"]),
        ("classes", ["Calibration", "Cross-validation of the bandwidth"]),
    ],
)
def test_the_page_is_whole_at_any_width(analyses, show, name, figures):
    analysis = analyses[name]
    page, summary = show(analysis.report), analysis.summary
    images = page.evaluate("[...document.images].map(each => [each.alt, each.naturalWidth])")
    assert {*figures, "The link", "Predicted against true", "Pairs"} <= {alt for alt, _ in images}
    assert all(width > 300 for _, width in images)
    assert with_error(summary["test_rmse"], summary["test_rmse_se"]) in page.inner_text("#scores")
    assert page.locator("#coefficients tbody tr").count() == len(summary["terms"])
    assert page.text_content("#command") == summary["command"]
    formulas, shown = summary["rounded_formulas"], page.text_content(".formula")
    if len(formulas) <= MOST_INDICES:
        assert all(formula in shown for formula in formulas)
    else:
        assert f"g(index_1, …, index_{len(formulas)})" in shown
    assert len(analysis.report) < 1_000_000
    for width in (360, 800, 1400):
        page.set_viewport_size({"width": width, "height": 800})
        assert page.evaluate("document.documentElement.scrollWidth") <= width


def test_the_page_names_the_columns_not_selected(analyses, show):
    page = show(analyses["pipeline"].report)
    assert "size, noise1" in page.text_content("#unselected")


def test_the_page_defines_derived_columns(analyses, show):
    page = show(analyses["search"].report)
    assert "where curved = rate + (size - 5)" in page.inner_text(".formula")


def test_a_page_of_noise_offers_no_index(show):
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(300, 3)), columns=["a", "b", "y"])
    with pytest.warns(daskdr.DaskdrWarning, match="Found nothing"):
        page = show(daskdr.analyze(table, "y").report)
    assert page.inner_text(".formula") == "y ≈ a constant"
    assert page.locator("#coefficients, img[alt='The link']").count() == 0


def test_names_stay_text(analyses, show):
    page = show(analyses["classes"].report)
    assert analyses["classes"].summary["features"][1] in page.text_content("#coefficients")
    assert page.locator("script, img:not([alt])").count() == 0


def test_a_notebook_shows_the_report(analyses, show):
    page = show(analyses["pipeline"]._repr_html_())
    assert page.frame_locator("iframe").locator("h1").inner_text() == "rate from 2 columns"


def test_the_page_opens_with_the_typeset_equation(analyses, show):
    analysis = analyses["search"]
    page, equation = show(analysis.report), analysis.equation
    assert page.locator("#result #equation svg").count() > 2
    assert str(equation) in page.inner_text("#equation")
    assert page.locator("img").first.get_attribute("alt") == "The data against the equation"
    first_table = page.locator("#constants table").first
    assert first_table.locator("tbody tr").count() == equation.n_constants + 1
    assert "A gap is information" in page.inner_text("#indices")


@pytest.mark.parametrize("name", ["<script>$\\input{a}$ & 5% ^_~", "質量"])
def test_names_in_an_equation_stay_text(show, name):
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(200, 2)), columns=[name, "y"])
    table["y"] += 2 * table[name]
    page = show(daskdr.analyze(table, "y", features=[name], method="plane").report)
    assert name in page.text_content("#equation .text")
    assert bool(page.locator("#equation svg").count()) == name.isascii()
    assert page.locator("script").count() == 0
