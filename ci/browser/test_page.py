"""The HTML report in a real browser, light and dark. FORKCHECK names the built program."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from playwright.sync_api import sync_playwright

HOSTILE = "</pre><script>document.title='run'</script><img src=x onerror=alert(1)>&amp;"
ADAPTER = f"""
import os
PID = os.getpid()
def compile(kernel):
    if os.getpid() != PID:
        raise ValueError({HOSTILE!r})
"""
FLAGS = ["--disable-gpu", "--disable-background-networking", "--disable-component-update"]


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    folder = tmp_path_factory.mktemp("page")
    (folder / "<b>.py").write_text(ADAPTER)
    program = Path(os.environ["FORKCHECK"]).resolve()
    cases = ["compile-after-parent", "worker-pool", "run-inherited", "cache-truncated"]
    command = [program, "run", *cases, "-s", "wasmtime", "-s", "<b>.py", "--html", "page.html"]
    quiet = {**os.environ, "GITHUB_ACTIONS": ""}
    assert subprocess.run(command, cwd=folder, env=quiet, timeout=300).returncode == 1
    return folder / "page.html"


@pytest.fixture(params=["light", "dark"])
def page(request, report):
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=FLAGS)
        page = browser.new_page(color_scheme=request.param)
        page.scheme, page.requests = request.param, []
        page.on("request", lambda request: page.requests.append(request.url))
        page.goto(report.as_uri())
        yield page
        browser.close()


def luminance(colour):
    channels = [int(part) / 255 for part in re.findall(r"\d+", colour)[:3]]
    linear = [c / 12.92 if c <= 0.04045 else ((c + 0.055) / 1.055) ** 2.4 for c in channels]
    return 0.2126 * linear[0] + 0.7152 * linear[1] + 0.0722 * linear[2]


def colours(page, selector):
    script = "e => [getComputedStyle(e).color, getComputedStyle(e).backgroundColor]"
    return [luminance(colour) for colour in page.locator(selector).first.evaluate(script)]


def test_it_follows_the_scheme_and_stays_readable(page):
    assert (colours(page, "body")[1] > 0.5) == (page.scheme == "light")
    for selector in ("body", "td.pass", "td.fault", "pre", ".bar.step", ".bar.failed"):
        low, high = sorted(colours(page, selector))
        assert (high + 0.05) / (low + 0.05) >= 4.5, selector


def test_a_cell_leads_to_its_timeline_and_stacks(page):
    row = page.get_by_role("row").filter(has_text="compile-after-parent")
    assert row.locator("td").all_inner_texts() == "deadlock pass pass error pass error".split()
    row.get_by_role("link", name="deadlock").click()
    finding = page.locator(":target")
    names = finding.locator(".name").all_inner_texts()
    assert names[0] == "parent" and "child" in names and names[1].startswith("thread")
    first, failed = finding.locator(".bar.step").first, finding.locator(".bar.failed")
    assert failed.inner_text() == "compile dot"
    assert first.bounding_box()["x"] < failed.bounding_box()["x"]
    frames = finding.locator("pre.frames").first
    assert not frames.is_visible()
    finding.locator("summary").first.click()
    assert "rayon_core" in frames.inner_text()


def test_a_subjects_text_stays_text(page):
    assert HOSTILE in page.inner_text("main") and "<b>.py" in page.inner_text("thead")
    assert page.locator("script, img, b").count() == 0
    assert page.title().startswith("forkcheck") and page.requests == [page.url]


def test_it_fits_a_phone(page):
    page.set_viewport_size({"width": 380, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") <= 380
