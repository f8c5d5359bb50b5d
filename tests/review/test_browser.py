"""Chromium on real JupyterLab, on the data folder that the demo leaves."""

import json
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from playwright.async_api import async_playwright, expect

from kernelgateway.audit.record import Record
from kernelgateway.client import Client
from tests.components import missing

MANUAL = Path(__file__).parents[2] / "docs" / "review.md"
SCRIPT = "<script>top.document.title = 'taken'; top.taken = true</script>"
MARKUP = "<img src=x onerror=top.taken=true>"
ACTIVE = {
    "page.html": f"<p>A page</p>{SCRIPT}",
    "picture.svg": f'<svg xmlns="http://www.w3.org/2000/svg" width="9" height="9">{SCRIPT}</svg>',
}

expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    if not shutil.which("chromium"):
        missing("chromium is not installed")
    out = tmp_path_factory.mktemp("review") / "demo-output"
    command = [sys.executable, "-m", "kernelgateway", "demo", "--backend", "local", "--out", out]
    subprocess.run(command, check=True, capture_output=True)
    with Client(data_dir=out / "data", backend="local") as client:
        conversation = client.start(model=MARKUP)
        for name, text in ACTIVE.items():
            conversation.run(f"open({name!r}, 'w').write({text!r})")
    return out


@pytest.fixture(scope="module")
def review(demo, reviewing):
    """Started with the manual's first command."""
    typed = re.search(r"(?m)^kernelgateway review (.*demo-output.*)$", MANUAL.read_text())[1]
    arguments = [word.replace("demo-output", str(demo)) for word in shlex.split(typed)]
    with reviewing(*arguments, "--backend", "local", "--copies", demo / "copies") as started:
        yield started


@pytest.fixture(scope="module")
async def page(review):
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = await browser.new_page(viewport={"width": 1280, "height": 900})
        page.set_default_timeout(60_000)
        asked = []
        page.on("request", lambda request: asked.append(request.url))
        await page.goto(review.url)
        yield page
        await browser.close()
    ours = (review.origin, f"blob:{review.origin}", "data:")
    assert [url for url in asked if not url.startswith(ours)] == []


def document(page):
    """The one in front. JupyterLab hides the others in a way that Playwright calls visible."""
    return page.locator(".jp-MainAreaWidget:not([style*='content-visibility: hidden']):visible")


async def show(page, name, folder="Path"):
    await page.get_by_role("tab", name=name).and_(page.get_by_title(folder)).click()


async def open_record(page, model):
    await show(page, "conversations.ipynb")
    await document(page).get_by_role("row").filter(has_text=model).get_by_role("link").last.click()
    await expect(document(page).locator("p", has_text=model)).to_contain_text("started this")
    await expect(document(page).locator(".alert-success")).to_contain_text("Verified.")


async def test_html_and_svg_artifacts_and_a_models_name_never_run(page, review):
    await open_record(page, MARKUP)
    for name, text in ACTIVE.items():
        await show(page, "record.ipynb", "onerror")
        await document(page).get_by_role("link", name=name).click()
        await expect(document(page).locator(".jp-FileEditor")).to_contain_text(text)
    assert await page.evaluate("window.taken") is None

    # Should markup ever get into the page, the browser still refuses its scripts.
    refused = """markup => new Promise(told => {
        addEventListener("securitypolicyviolation", event => told(event.effectiveDirective))
        document.body.insertAdjacentHTML("beforeend", markup)
    })"""
    assert await page.evaluate(refused, MARKUP) == "script-src-attr"
    assert review.token not in page.url


async def test_a_reviewer_reads_the_demo_and_runs_a_cell_in_a_sandbox(page, review, demo):
    await open_record(page, "scripted agent")
    notebook = document(page)
    for question, answer in {
        "Were the inputs mounted read-only?": r"^Yes\..*invoices\.csv",
        "Did it run without a network route?": r"^Yes\.",
        "Did the approved image read all the rows?": r"^Every input's rows were counted",
        "Is the downloaded file the recorded one?": r"^Yes\.",
    }.items():
        paragraph = notebook.locator(f'h4:has-text("{question}") + p')
        await expect(paragraph).to_have_text(re.compile(answer))
    await expect(notebook.locator("li", has_text="10,000 rows")).to_be_visible()
    chart = notebook.locator(".jp-RenderedImage img")
    await chart.scroll_into_view_if_needed()
    assert await chart.evaluate("chart => chart.naturalWidth") > 400
    await expect(notebook.get_by_text("notebook is read-only")).to_be_visible()

    await notebook.locator(".jp-CodeCell .cm-content", has_text="savefig").click()
    await page.keyboard.press("Shift+Enter")
    await expect(page.get_by_role("dialog")).to_contain_text("The record is read-only")
    await page.get_by_role("button", name="Ok", exact=True).click()
    await page.get_by_role("dialog").get_by_role("button", name="No Kernel").click()

    await notebook.get_by_role("link", name="net-by-month.png").click()
    await expect(notebook.locator(".jp-ImageViewer img")).not_to_have_js_property("naturalWidth", 0)
    await show(page, "record.ipynb", "scripted-agent")
    await notebook.get_by_role("link", name="Take a copy and run cells").click()
    await expect(notebook.locator(".alert-info")).to_contain_text("your own copy")
    assert review.http.get("/api/kernels").json() == []
    code = "import os; print(os.getuid(), len(open('/inputs/invoices.csv').readlines()))"
    await notebook.locator(".jp-CodeCell .cm-content").first.fill(code)
    await page.keyboard.press("Shift+Enter")
    await expect(notebook.locator(".jp-OutputArea-output")).to_have_text("65532 10001")
    async with page.expect_response(lambda r: r.request.method == "PUT" and "copy.ipynb" in r.url):
        await page.keyboard.press("Control+s")

    (kernel,) = review.http.get("/api/kernels").json()
    assert review.stop() == 0
    record = Record(demo / "data")
    recorded = json.loads(await record.notebook(kernel["id"]))
    await record.close()
    signed = json.loads((demo / "notebook.ipynb").read_text())["metadata"]["kernelgateway"]
    fork = recorded["metadata"]["kernelgateway"]
    assert fork["ended"]
    assert fork["entries"][0]["event"]["parent"]["conversation"] == signed["conversation"]
    assert [cell["source"] for cell in recorded["cells"] if "outputs" in cell] == [code]
    assert code in (demo / "copies" / signed["conversation"] / "copy.ipynb").read_text()
