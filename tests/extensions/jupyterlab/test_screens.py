"""A reviewer's day in one Chromium and one JupyterLab, against a gateway that speaks only TLS."""

import contextlib
import hashlib
import io
import re
import sqlite3
import ssl
import threading
import zipfile

import docx
import httpx
import openpyxl
import pytest
from PIL import Image
from playwright.async_api import expect

from tests.access.provider import free_port
from tests.extensions.jupyterlab.browser import choose, document, open_in_lab, picture, show, tab
from tests.gateways import RunningGateway
from tests.server.calls import conversation_on, run
from tests.server.test_lifecycle import certificate  # noqa: F401

pytestmark = pytest.mark.slow

LATIN = "Kunde;Betrag\nMüller €;1.234,50\n<b>Summe</b>;1.234,50\n".encode("cp1252")
WIDE = "print(*(f'column_{n:02}' for n in range(40)))  # " + "a long comment " * 20
NEEDS_APPROVAL = "import shutil  # \u202e<i>\nprint('approved', 6 * 7)"


@pytest.fixture(scope="module")
def secure(certificate):  # noqa: F811
    profiles = {"default": {"policy": {"names": {"shutil": "approve"}}}}
    profiles["hasty"] = {"policy": {"names": {"shutil": "approve"}, "approval_seconds": 10}}
    settings = {"tls_certificate": certificate, "tls_key": certificate, "profiles": profiles}
    with (
        RunningGateway(settings, host="localhost", port=free_port()) as running,
        contextlib.ExitStack() as opened,
    ):

        def client(token):
            trusting = ssl.create_default_context(cafile=certificate)
            headers = {"Authorization": f"Bearer {token}"}
            options = {"verify": trusting, "trust_env": False, "timeout": 120}
            return opened.enter_context(
                httpx.Client(base_url=running.url, headers=headers, **options)
            )

        running.http = client(running.token)
        running.approver = client(running.make_token("second-person", ["approver"]))
        yield running


@pytest.fixture(scope="module")
def job(secure):
    book, workbook = openpyxl.Workbook(), io.BytesIO()
    book.active.title = "Sales"
    for row in [["Region", "Net"], ["North", 12.5], ["South", 7]]:
        book.active.append(row)
    book.create_sheet("Notes").append(["on the second sheet"])
    book.active.append(["Total", "=SUM(B2:B3)"])
    book.active.row_dimensions[3].hidden = True
    book["Notes"].sheet_state = "hidden"
    book.save(workbook)
    report = docx.Document()
    report.add_heading("Month end")
    report.add_page_break()
    report.save(pages := io.BytesIO())
    http = secure.http
    asked = {"model": "month-end", "user": "u-7", "metadata": {"ticket": "FIN-4711", "rerun": 2}}
    with conversation_on(http, **asked) as path:
        http.put(f"{path}/inputs/kunden.csv", content=LATIN)
        http.put(f"{path}/inputs/sales.xlsx", content=workbook.getvalue())
        http.put(f"{path}/inputs/report.docx", content=pages.getvalue())
        cells = [WIDE, "half = 21; 1 / 0", "!ls\n!pwd", "while True: pass", "print(half * 2)"]
        statuses = [run(http, path, c, timeout=1 if "while" in c else 60)["status"] for c in cells]
        assert statuses == ["ok", "error", "denied", "timeout", "ok"]
    return path


@pytest.fixture(scope="module")
def review(secure, job, certificate, reviewing, tmp_path_factory):  # noqa: F811
    folder = tmp_path_factory.mktemp("screens")
    (folder / "key.pem").write_bytes(secure.http.get("/v1/signing-key").content)
    token = secure.make_token("auditor", ["reviewer", "approver"])
    arguments = ["--url", secure.url, "--key", folder / "key.pem", "--copies", folder / "copies"]
    with reviewing(
        *arguments, KERNELGATEWAY_TOKEN=token, SSL_CERT_FILE=str(certificate)
    ) as started:
        yield started


@contextlib.contextmanager
def outage(gateway):
    http = gateway.http
    gateway.stop()
    yield
    gateway.start().http = http


async def follow(lab, name):
    await document(lab).get_by_role("link", name=name).first.click()


async def open_record(start, review, model):
    await start.goto(f"{review.origin}/review?model={model}")
    return await open_in_lab(start, start.locator("tbody tr").last, model)


async def test_a_search_and_a_dropped_file_find_their_conversation(start, secure):
    with conversation_on(secure.http, model="another"):
        rows = start.locator("tbody tr")
        await expect(rows).to_have_count(2)
    await start.get_by_role("searchbox").fill("fin-4711")
    await start.keyboard.press("Enter")
    await expect(rows).to_have_count(1)
    await expect(rows.locator(".badge")).to_have_text(
        ["was denied", "raised an error", "ran out of time"]
    )

    async def drop(data):
        await start.wait_for_function("window.name === 'kernelgateway-start'")
        files = await start.evaluate_handle(
            """bytes => {
                const dragged = new DataTransfer()
                dragged.items.add(new File([new Uint8Array(bytes)], "from the mail.csv"))
                return dragged
            }""",
            list(data),
        )
        async with start.expect_navigation():
            await start.dispatch_event("main", "drop", {"dataTransfer": files})

    await drop(LATIN + b" ")
    await expect(start.locator(".empty")).to_contain_text("exactly these bytes")
    await drop(LATIN)
    await expect(rows).to_contain_text(["month-end"])
    await picture(start, "dropped")


async def test_nothing_changes_a_record_under_its_banner(start, review):
    lab = await open_record(start, review, "month-end")
    record = document(lab)
    await expect(record.locator(".alert-success")).to_contain_text("Verified.")
    endings = ["finished", "raised an error", "was denied", "ran out of time", "finished"]
    await expect(record.locator(".kg-Status")).to_contain_text(endings)
    await expect(record.locator(".kg-Cell").last).to_contain_text("42")
    grounds = "all => all.map(each => getComputedStyle(each).backgroundColor)"
    assert len(set(await record.locator(".kg-Status").evaluate_all(grounds))) == 3
    await picture(lab, "record")

    wide = record.locator(".kg-Cell").first
    await wide.evaluate("cell => cell.scrollIntoView()")
    await expect(wide.locator(".jp-OutputArea-output")).to_contain_text("column_39")
    overflows = "part => part.scrollWidth > part.clientWidth"
    assert await wide.locator(".jp-OutputArea-output pre").evaluate(overflows)
    assert not await wide.locator(".kg-Code").evaluate(overflows)
    await picture(lab, "cells")

    before = await record.text_content()
    assert "\\n" not in before
    await wide.locator(".kg-Code").click()
    for keys in ("Shift+Enter", "Control+Enter", "d", "d", "x", "m", "Delete"):
        await lab.keyboard.press(keys)
    await lab.get_by_role("menuitem", name="Run", exact=True).click()
    await expect(lab.locator(".lm-Menu [data-command='runmenu:run']")).to_be_disabled()
    await lab.keyboard.press("Escape")
    await lab.locator(".jp-DirListing-item", has_text="record.ipynb").click(button="right")
    await expect(lab.locator(".lm-Menu")).to_contain_text("Download")
    await expect(lab.locator(".lm-Menu")).not_to_contain_text("Open With")
    await lab.keyboard.press("Escape")
    assert await record.text_content() == before
    assert review.http.get("/api/kernels").json() == []

    await lab.reload()
    for number in (2, 3, 4, 2):
        await expect(record.locator(".kg-Cell")).to_have_count(5)
        await record.get_by_role("button", name="Next failed cell").click()
        await expect(record.locator(".kg-Chosen .kg-Status")).to_contain_text(f"Cell {number}")
        await expect(record.locator(".kg-Chosen")).to_be_in_viewport()


async def test_tables_are_previewed_and_downloaded(start, review, secure, job):
    lab = await open_record(start, review, "month-end")
    events = secure.http.get(job).json()["events"]
    await follow(lab, "kunden.csv")
    values = ["Kunde", "Betrag", "Müller €", "1.234,50", "<b>Summe</b>", "1.234,50"]
    await expect(document(lab).locator("td")).to_have_text(values)
    async with lab.expect_download() as download:
        await document(lab).get_by_role("button", name="Download", exact=True).click()
    assert (await (await download.value).path()).read_bytes() == LATIN

    await show(lab, "month-end")
    await follow(lab, "sales.xlsx")
    await expect(document(lab).locator("td")).to_contain_text(["North", "12.5"])
    await expect(document(lab).locator(".kg-Formula")).to_have_text("19.5")
    await expect(document(lab).locator(".kg-Formula")).to_have_attribute("title", "=SUM(B2:B3)")
    await expect(document(lab).locator(".kg-Hidden")).to_have_text(["South", "7"])
    await expect(document(lab).get_by_alt_text("Sheet Sales")).to_be_visible()
    await picture(lab, "table")
    await document(lab).get_by_role("button", name="Notes (hidden)").click()
    await expect(document(lab).locator("td")).to_have_text(["on the second sheet"])

    await show(lab, "month-end")
    await follow(lab, "report.docx")
    await expect(document(lab).get_by_alt_text("Page 1")).to_have_js_property("naturalHeight", 1100)
    await picture(lab, "page")
    await document(lab).get_by_role("button", name="2", exact=True).click()
    await expect(document(lab).get_by_alt_text("Page 2")).to_be_visible()
    assert secure.http.get(job).json()["events"] == events


async def test_a_live_conversation_and_its_approvals_show_as_they_go(start, review, secure):
    http = secure.http
    with conversation_on(http, model="live-one", user="u-9", metadata={"team": "sales"}) as path:
        run(http, path, "open('note.txt', 'w').write('first')")
        lab = await open_record(start, review, "live-one")
        await follow(lab, "note.txt")
        await expect(document(lab).locator(".kg-File pre")).to_have_text("first")
        run(http, path, "open('note.txt', 'w').write('second')")
        await expect(document(lab).locator(".kg-File pre")).to_have_text("second")

        await show(lab, "live-one")
        await document(lab).locator(".kg-Scrolls").evaluate("page => page.scrollTop = 1e6")
        await start.goto(f"{review.origin}/review")
        held = [run(http, path, NEEDS_APPROVAL)["id"] for _ in range(2)]
        endless = {"code": "import time; time.sleep(60)"}
        streamed = {"Accept": "text/event-stream"}
        with http.stream("POST", f"{path}/cells", json=endless, headers=streamed):
            await expect(start.locator(".now")).to_contain_text("live-one")
            await expect(start.locator("nav .badge")).to_have_text("2")
            await picture(start, "start")
            await expect(document(lab).locator(".kg-Status").last).to_have_text("Cell 5 is running")
            await expect(document(lab).locator(".kg-Status").last).to_be_in_viewport()
            http.post(f"{path}/interrupt")
        await expect(start.locator(".now")).to_have_count(0)

        await start.get_by_role("link", name="Approvals").click()
        card = start.locator(".approval").first
        await expect(card.locator(".marked")).to_have_text("import shutil  # \\u202e<i>")
        await expect(card.locator("h2")).to_have_text("A cell from live-one, for u-9")
        await card.get_by_label("Reason").fill("Not this one")
        await start.keyboard.press("Enter")  # which must not decide
        await card.get_by_role("button", name="Reject").click()
        await start.get_by_role("button", name="Approve").last.click()
        outcomes = ["You rejected this cell.", "You approved this cell."]
        await expect(start.get_by_role("status")).to_have_text(outcomes)
        rejected, approved = (http.get(f"{path}/cells/{id}?wait=60").json() for id in held)
        assert "Not this one" in rejected["error"]["message"]
        assert approved["stdout"] == "approved 42\n"
        await expect(document(lab).locator(".kg-Cell").nth(3)).to_contain_text("approved 42")


async def test_no_click_decides_on_another_cell_and_each_card_says_what_became_of_it(
    start, review, secure
):
    http, cards = secure.http, start.locator(".approval")
    with (
        conversation_on(http, model="asks") as path,
        conversation_on(http, profile="hasty") as late,
    ):
        held = [run(http, path, f"import shutil; print({n})")["id"] for n in range(3)]
        await start.goto(f"{review.origin}/review/approvals")
        await cards.nth(2).get_by_label("Reason").fill("Typed before the outage")
        places = "all => all.slice(0, 3).map(each => each.offsetTop)"
        before, approve = await cards.evaluate_all(places), cards.first.locator(".primary")
        await approve.dblclick()
        await expect(cards.first.locator("output")).to_have_text("You approved this cell.")
        await approve.click(force=True)

        seen = hashlib.sha256(b"import shutil; print(1)").hexdigest()
        decision = {"approve": False, "code_sha256": seen, "reason": "Too early."}
        secure.approver.post(f"{path}/cells/{held[1]}/approval", json=decision)
        run(http, late, "import shutil")
        await expect(cards.nth(1)).to_contain_text("rejected by second-person: Too early.")
        await expect(cards.nth(3)).to_contain_text("Nobody decided on this cell in time")
        assert http.get(f"{path}/cells/{held[2]}").json()["status"] == "pending_approval"

        with outage(secure):
            await cards.nth(2).get_by_role("button", name="Reject").click()
            await expect(cards.nth(2).locator("output")).to_contain_text("Cannot connect")
            await expect(start.locator(".floating")).to_contain_text("out of date")
            await picture(start, "approvals")
        await expect(start.locator(".floating")).to_have_count(0)
        await cards.nth(2).get_by_role("button", name="Reject").click()
        await expect(cards.nth(2).locator("output")).to_have_text("You rejected this cell.")
        assert "Typed before the outage" in http.get(f"{path}/cells/{held[2]}").json()["text"]
        assert await cards.evaluate_all(places) == before


async def test_a_figure_and_a_delivered_file_lead_to_their_cell_inputs_and_job(
    start, review, secure
):
    http, sales = secure.http, b"region,net\nNorth,100000.25\nSouth,80667.50\n"
    with conversation_on(http, model="totals") as path:
        http.put(f"{path}/inputs/sales.csv", content=sales)
        for number in range(11):
            http.put(f"{path}/inputs/branch-{number:02}.txt", content=str(number))
        run(http, path, "import pandas as pd; sales = pd.read_csv('/inputs/sales.csv')")
        run(http, path, "print(*range(200), sep='\\n')")
        total = "total = sales.net.sum(); print(total); open('total.txt', 'w').write(f'{total}')"
        (delivered,) = run(http, path, total)["artifacts"]
        run(http, path, "open('total.txt', 'w').write('overwritten')")
    await start.goto(f"{review.origin}/review")
    await start.get_by_role("searchbox").fill("180,667.75")
    await start.keyboard.press("Enter")
    await expect(start.locator("tbody tr")).to_contain_text(["totals"])
    await start.context.pages[1].close()  # so the search must last through JupyterLab's start
    lab = await open_in_lab(start, start.locator("tbody tr"), "totals")
    found, cell = document(lab).locator(".kg-Found"), document(lab).locator(".kg-Chosen")
    await expect(found).to_contain_text("180,667.75 is computed by cell 3")
    await expect(cell).to_contain_text("Cell 3 finished")
    await expect(document(lab).locator(".kg-Cell").nth(1)).to_contain_text("199")
    await expect(cell).to_be_in_viewport()
    await picture(lab, "figure")
    await cell.get_by_role("link", name="cell 1").click()
    await expect(cell).to_contain_text("Cell 1 finished")
    await cell.get_by_role("link", name="sales.csv").click()
    await expect(document(lab).locator("td")).to_contain_text(["South", "80667.50"])

    await start.goto(f"{review.origin}/review?sha256={delivered['sha256']}")
    await open_in_lab(start, start.locator("tbody tr"), "totals")
    await expect(found).to_contain_text(re.compile("earlier version.*Made by cell 3.*sales.csv"))
    await document(lab).get_by_text("All 14 files").click()
    await expect(document(lab).locator("details li", has_text="branch-10")).to_have_count(2)
    await picture(lab, "files")
    async with lab.expect_download() as download:
        await document(lab).get_by_role("button", name="Download with files").click()
    with zipfile.ZipFile(await (await download.value).path()) as bundle:
        assert {b"180667.75", sales} <= set(map(bundle.read, bundle.namelist()))
    await found.get_by_role("link", name="outputs/total.txt").click()
    await expect(document(lab).locator(".kg-File pre")).to_have_text("180667.75")
    await picture(lab, "earlier")
    await follow(lab, "Open its job")
    await expect(document(lab).locator(".jp-CodeCell")).to_contain_text(["read_csv", "net.sum()"])
    await picture(lab, "job")


async def test_any_file_opens_as_what_it_is(start, review, secure):
    chart = io.BytesIO()
    Image.linear_gradient("L").resize((3000, 1800)).save(chart, "png")
    shown = {
        "ids.json": (b'{"id": 9007199254740993, "x": NaN}', '9007199254740993, "x": NaN'),
        "record.ipynb": (b'{"cells": []}', '{"cells": []}'),
        "array.npy": (b"\x93NUMPY\x01\x00", "has no preview. Download it"),
        "latin.txt": ("Müller €".encode("cp1252"), "Müller €"),
        "chart.png": (chart.getvalue(), "inputs/chart.png"),
    }
    with conversation_on(secure.http, model="kinds") as path:
        for name, (content, _) in shown.items():
            secure.http.put(f"{path}/inputs/{name}", content=content)
    lab = await open_record(start, review, "kinds")
    for name, (_, text) in shown.items():
        await show(lab, "kinds")
        await follow(lab, name)
        await expect(document(lab).locator(".kg-File")).to_contain_text(text)
        await expect(document(lab).locator(".alert-success")).to_have_count(0)
    await expect(document(lab).get_by_alt_text("chart.png")).to_be_in_viewport(ratio=0.99)
    await picture(lab, "chart")


async def test_a_gateway_that_hangs_gives_neither_green_nor_red(start, review, secure):
    lab = await open_record(start, review, "month-end")
    await expect(document(lab).locator(".alert-success")).to_be_visible()
    secure._loop.call_soon_threadsafe((hanging := threading.Event()).wait)
    try:
        await expect(document(lab).locator(".alert")).to_contain_text("Not checked since")
        await expect(document(lab).locator(".alert-warning")).to_be_visible()
        await picture(lab, "hang")
    finally:
        hanging.set()
    await expect(document(lab).locator(".alert-success")).to_be_visible()


async def test_an_alteration_gives_the_red_page_and_marks_the_list(start, review, secure):
    with conversation_on(secure.http, model="tampered") as path:
        (made,) = run(secure.http, path, "open('a.txt', 'w').write('to be altered')")["artifacts"]
    lab = await open_record(start, review, "tampered")
    await expect(document(lab).locator(".alert-success")).to_be_visible()

    async def red(reason):
        await document(lab).get_by_role("button", name="Check again").click()
        await expect(document(lab).locator(".alert-danger")).to_contain_text(reason)
        await expect(document(lab).locator(".kg-Cell")).to_have_count(0)

    (stored,) = secure.files_named(made["sha256"])
    stored.write_text("altered")
    await red("'a.txt' is damaged")
    await picture(lab, "red")
    with contextlib.closing(sqlite3.connect(secure.data_dir / "record.db")) as database, database:
        change = "UPDATE events SET body = x'7b7d' WHERE conversation = ? AND seq = 3"
        database.execute(change, [path.rpartition("/")[2]])
    await red("entry 3")
    await tab(lab, "tampered").locator(".lm-TabBar-tabCloseIcon").click()
    await expect(tab(lab, "tampered")).to_have_count(0)
    await expect(lab.get_by_role("dialog")).to_have_count(0)
    await expect(start.locator("tbody .altered")).to_have_text("not verified")


async def test_a_copy_runs_to_its_end_and_outlives_the_record(start, review, secure, job):
    lab = await open_record(start, review, "month-end")
    await document(lab).get_by_role("link", name="Take a copy and run cells").click()
    cells = document(lab).locator(".jp-CodeCell")
    await expect(cells).to_have_count(3)
    await cells.first.locator(".cm-content").click()
    await lab.get_by_role("menuitem", name="Run", exact=True).click()
    await choose(lab, "Run All Cells")
    await expect(cells.last.locator(".jp-OutputArea-output")).to_have_text("42")

    await cells.last.locator(".cm-content").fill("import shutil; print('let through')")
    await lab.keyboard.press("Control+Enter")
    output = cells.last.locator(".jp-OutputArea-output")
    await expect(output).to_contain_text("waits for an approver")
    await picture(lab, "copy")
    (waiting,) = secure.approver.get("/v1/approvals").json()["approvals"]
    route = f"/v1/conversations/{waiting['conversation']}/cells/{waiting['cell']}/approval"
    secure.approver.post(route, json={"approve": True, "code_sha256": waiting["code_sha256"]})
    await expect(output).to_have_text("let through")
    await follow(lab, "Record of run 1")
    await expect(start.locator("tbody tr")).to_contain_text([re.compile("fork of.*auditor", re.S)])

    await lab.bring_to_front()
    await cells.last.locator(".cm-content").fill("print('let through', half)")
    with outage(secure):
        await lab.keyboard.press("Control+Enter")
        await expect(output).to_contain_text("so this cell did not run")
        await expect(cells.last.locator(".jp-InputPrompt")).not_to_contain_text("*")
    await lab.keyboard.press("Control+Enter")
    await expect(output.first).to_have_text("let through 21")
    await lab.keyboard.press("Control+s")
    await show(lab, "month-end")
    again = document(lab).get_by_role("link", name="Take a copy and run cells")
    await expect(again).to_have_attribute("href", re.compile("copy-2.ipynb"))
    await show(lab, "copy.ipynb")

    assert secure.http.delete(f"{job}/record").status_code == 204
    secure.stop()
    async with lab.expect_response(
        lambda reply: reply.request.method == "PUT" and "copy" in reply.url
    ) as put:
        await lab.keyboard.press("Control+s")
    assert (await put.value).ok
    await start.get_by_role("link", name="Your copies").click()
    await expect(start.locator("tbody tr")).to_contain_text(["month-end"])
    await picture(start, "copies")
    saved = (await start.locator("a[data-lab]").get_attribute("href")).removeprefix("/lab/tree")
    assert "let through" in review.http.get(f"/api/contents{saved}").text
