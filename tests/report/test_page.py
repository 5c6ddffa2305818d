"""The study's page in a real browser."""

import re
import shutil
from contextlib import contextmanager
from itertools import product
from pathlib import Path

import PIL.Image
import pytest
from studies.lab import where

from trompe.report.audit import write_audit_report
from trompe.studies.audit.protocol import read_summary

QUIET = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--no-first-run",
]


@pytest.fixture(scope="module")
def browser():
    playwright = pytest.importorskip("playwright.sync_api")
    if not (program := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("chromium is not on PATH")
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=program, args=QUIET)


@contextmanager
def opened(browser, lab, folder):
    """A copy of the page on its own, which must ask for nothing and complain of nothing."""
    address = shutil.copy(lab.out / "report.html", folder / "report.html").as_uri()
    page, trouble = browser.new_page(offline=True), []
    for event in ("console", "pageerror", "dialog"):
        page.on(event, lambda message: trouble.append(message))
    page.on("request", lambda request: request.url == address or trouble.append(request.url))
    page.goto(address)
    yield page
    assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
    assert trouble == []
    page.close()


def test_the_page_tells_the_whole_story(browser, studied, tmp_path):
    with opened(browser, studied, tmp_path) as page:
        own, other = page.inner_text(".finding").split("; ")
        unnoticed = sum(
            r["unnoticed"]
            for r in where(studied.rows(), method="zqa+pgd", eps=10, victim=studied.toy)
        )
        assert (
            f"a surrogate, was fooled unnoticed most by zqa+pgd at ε = 10, in {unnoticed} of 8"
            in own
        )
        assert "surrogate" not in other
        assert {
            "Fooled",
            "Unnoticed",
            "Paired differences: unnoticed",
            "Area under the ROC curve",
            "What became of each case",
            "Fooled, by target",
            "Accuracy",
        } <= set(page.locator("h3").all_inner_texts())
        assert page.locator('img[alt="Unnoticed, over ε"]').count() == 2
        assert page.locator('img[alt="ROC curves"]').count() == 2
        page.set_viewport_size({"width": 375, "height": 700})
        assert page.evaluate("document.documentElement.scrollWidth") == 375


def test_the_filters_narrow_the_gallery(browser, studied, tmp_path):
    with opened(browser, studied, tmp_path) as page:
        visible = page.locator("#gallery figcaption:visible")
        counts = [visible.count()]
        for name, value in {"eps": "10", "method": "single+pgd", "outcome": "caught"}.items():
            page.select_option(f"select[name={name}]", value)
            counts.append(visible.count())
            assert all(value in caption for caption in visible.all_inner_texts())
            assert page.inner_text("#shown") == str(counts[-1])
        assert counts[0] > counts[1] > counts[2] > counts[3] > 0


def test_names_stay_text(browser, hostile, tmp_path):
    with opened(browser, hostile, tmp_path) as page:
        assert page.title() == page.inner_text("h1") == hostile.labels[0]
        assert page.locator("script").count() == 1
        assert "<img src=x onerror=alert(1)>.png" in page.inner_text("#gallery")
        for label in hostile.labels:
            page.select_option("select[name=method]", label)
            assert label in page.locator("#gallery figcaption:visible").first.inner_text()


def test_an_audit_fits_two_printed_sheets(browser, tmp_path):
    folder = shutil.copytree(Path(__file__).parents[1] / "formats/audit-2", tmp_path / "audit")
    summary = read_summary(folder)
    (folder / "examples").mkdir()
    for one, kind in product(summary["examples"], ("clean", "attacked")):
        PIL.Image.new("RGB", (480, 640)).save(folder / "examples" / f"{one['stem']}-{kind}.jpg")
    page = browser.new_page(offline=True)
    page.goto(write_audit_report(folder, summary).as_uri())
    assert page.locator("figure").count() == 2
    assert len(re.findall(rb"/Type\s*/Page\b", page.pdf(format="Letter"))) <= 2
