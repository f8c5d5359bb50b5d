"""Chromium on real JupyterLab, on the data folder that the demo leaves."""

import getpass
import json
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
from playwright.async_api import expect

from kernelgateway.client import Client
from kernelgateway.record.record import Record
from tests.extensions.jupyterlab.browser import document, open_in_lab, picture, show, tab

MANUAL = Path(__file__).parents[3] / "docs/guides/reviewer.md"
SCRIPT = "<script>top.document.title = 'taken'; top.taken = true</script>"
MARKUP = "<img src=x onerror=top.taken=true>"
ACTIVE = {
    "page.html": f"<p>A page</p>{SCRIPT}",
    "picture.svg": f'<svg xmlns="http://www.w3.org/2000/svg" width="9" height="9">{SCRIPT}</svg>',
}


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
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


async def open_record(start, model, label):
    row = start.get_by_role("row").filter(has_text=model).last
    lab = await open_in_lab(start, row, label)
    await expect(document(lab).locator("p", has_text=model)).to_contain_text("started this")
    await expect(document(lab).locator(".alert-success")).to_contain_text("Verified.")
    return lab


@pytest.mark.slow
async def test_html_and_svg_artifacts_and_a_models_name_never_run(start, review):
    page = await open_record(start, MARKUP, "onerror")
    for name, text in ACTIVE.items():
        await show(page, "onerror")
        await document(page).get_by_role("link", name=name).first.click()
        await expect(document(page).locator(".kg-File pre")).to_contain_text(text)
    assert await page.evaluate("window.taken") is await start.evaluate("window.taken") is None

    # Should markup ever get into the page, the browser still refuses its scripts.
    refused = """markup => new Promise(told => {
        addEventListener("securitypolicyviolation", event => told(event.effectiveDirective))
        document.body.insertAdjacentHTML("beforeend", markup)
    })"""
    assert await page.evaluate(refused, MARKUP) == "script-src-attr"
    with pytest.raises(Exception, match="TrustedHTML"):
        await start.evaluate(refused, MARKUP)
    assert review.token not in page.url + start.url
    for name in (*ACTIVE, "onerror"):  # the manual's picture is taken next
        await tab(page, name).locator(".lm-TabBar-tabCloseIcon").click()


@pytest.mark.slow
async def test_a_reviewer_reads_the_demo_and_runs_a_cell_in_a_sandbox(start, review, demo):
    page = await open_record(start, "scripted agent", "scripted-agent")
    notebook = document(page)
    for question, answer in {
        "Were the inputs mounted read-only?": r"^Yes\..*invoices\.csv",
        "Did it run without a network route?": r"^Yes\.",
        "Did the approved image read all the rows?": r"^Rows or values were lost",
        "Is the downloaded file the recorded one?": r"^Yes\.",
    }.items():
        paragraph = notebook.locator(f'h4:has-text("{question}") + p')
        await expect(paragraph).to_have_text(re.compile(answer))
    await expect(notebook.locator("li", has_text="10,000 rows in the file").last).to_be_visible()
    await picture(page, "demo")
    chart = notebook.locator(".jp-RenderedImage img")
    await chart.scroll_into_view_if_needed()
    assert await chart.evaluate("chart => chart.naturalWidth") > 400

    await notebook.get_by_role("link", name="net-by-month.png").first.click()
    await expect(notebook.locator(".kg-Page")).not_to_have_js_property("naturalWidth", 0)
    await show(page, "scripted-agent")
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
    assert fork["ended"] and fork["entries"][0]["event"]["model"] is None
    assert fork["entries"][0]["event"]["caller"] == f"local:{getpass.getuser()}"
    assert fork["entries"][0]["event"]["parent"]["conversation"] == signed["conversation"]
    assert [cell["source"] for cell in recorded["cells"] if "outputs" in cell] == [code]
    assert code in (demo / "copies" / signed["conversation"] / "copy.ipynb").read_text()
