"""Two members of staff in the real Open WebUI, in Chromium."""

import contextlib
import hashlib
import json
import os
import re
import shutil
from types import SimpleNamespace

import openpyxl
import pytest
from playwright.async_api import async_playwright, expect

from kernelgateway.access.tokens import Tokens
from tests.access.provider import AUDIENCE, CLIENT_ID, CLIENT_SECRET, Provider, free_port
from tests.client.proxy import listening
from tests.components import missing
from tests.served import Served
from tests.server.calls import until
from tests.server.open_webui import real

pytestmark = pytest.mark.frameworks
expect.set_options(timeout=60_000)

ALL = "/v1/conversations"
PEOPLE = {
    login: {"email": f"{login}@example.com", "name": login.title(), "roles": ["agent"]}
    for login in ("analyst", "colleague")
}
REPORT = "Total the sales by region, with a chart and a workbook."
ANALYSIS = """\
import pandas as pd
totals = pd.read_excel('/inputs/sales.xlsx').groupby('Region').Amount.sum()
totals.plot.barh(figsize=(6, 1.9), title='Sales by region')
totals.to_excel('totals.xlsx')
print(f'ANSWER Sales total {totals.sum():,}.')"""
LOOK = "import os; print('ANSWER', os.listdir('/inputs'), 'totals' in globals())"
SCRIPT = {
    REPORT: [
        ("run_command", {"code": ANALYSIS}),
        ("display_file", {"path": "totals.xlsx", "inline": True}),
    ],
    "Which is best?": [
        ("run_command", {"code": "totals.to_csv('ranking.csv'); print('ANSWER', totals.idxmax())"})
    ],
    "What is here?": [("run_command", {"code": LOOK})],
    "Take your time.": [("run_command", {"code": "import time; time.sleep(55)"})],
    "Tidy up.": [
        ("run_command", {"code": "import shutil; shutil.os; print('ANSWER tidied')"}),
        lambda last: ("get_result", {"cell": re.search(r"of cell (\w+)", last)[1]}),
    ],
}


@pytest.fixture(scope="module")
async def office(gateway, tmp_path_factory):
    """The shared `gateway` has built the image, which needs the network."""
    if not shutil.which("chromium"):
        missing("chromium is not installed")
    folder, requests = tmp_path_factory.mktemp("open-webui"), []
    async with contextlib.AsyncExitStack() as running:
        start = running.enter_context
        start(real.own_network())
        port = free_port()
        callback = f"http://127.0.0.1:{port}/oauth/oidc/callback"
        provider = start(Provider(folder, PEOPLE, [callback]).running())
        identity = {"issuer": provider.issuer, "audience": AUDIENCE, "user_claim": "email"}
        settings = {f"identity.{name}": value for name, value in identity.items()}
        profile = {"pool": 0, "policy.names.shutil": "approve"}
        own = start(Served("local", tmp_path_factory.mktemp("gateway"), profile, **settings))
        own.http = start(own.client())
        with contextlib.closing(Tokens(own.data_dir)) as tokens:
            token = tokens.create("open-webui", "default", ["agent"])
        connection = real.documented_connection(own.url, token)
        signed_in = {"id": "signed-in", "name": "As myself", "auth_type": "system_oauth", "key": ""}
        url = start(
            real.open_webui(
                folder,
                start(listening(real.scripted_model(SCRIPT, requests))),
                [connection, connection | signed_in],
                port,
                **real.sign_in_variables(provider.issuer, CLIENT_ID, CLIENT_SECRET),
            )
        )
        playwright = await running.enter_async_context(async_playwright())
        browser = await playwright.chromium.launch(executable_path=shutil.which("chromium"))
        running.push_async_callback(browser.close)
        pages = {login: await real.signed_in_page(browser, url, login) for login in PEOPLE}
        yield SimpleNamespace(gateway=own, url=url, requests=requests, **pages)


async def recorded(office, page):
    await page.wait_for_url("**/c/*")
    key = page.url.rpartition("/")[2]
    return office.gateway.http.get(ALL, params={"key": key}).json()["conversations"]


async def test_a_workbook_becomes_a_chart_and_a_report_and_the_chat_goes_on(office, tmp_path):
    book = openpyxl.Workbook()
    for row in [("Region", "Amount"), ("North", 1200), ("South", 3400), ("North", 800)]:
        book.active.append(row)
    book.save(tmp_path / "sales.xlsx")
    page, other = office.analyst, office.colleague
    await real.choose_terminal(page, "Python")
    await page.locator("input[type=file][multiple]").first.set_input_files(tmp_path / "sales.xlsx")
    await real.say(page, REPORT)
    await expect(page.get_by_text("Sales total 5,400.")).to_be_visible()

    # The model was told of the table, and saw the chart. So did the person.
    assert "'/inputs/sales.xlsx' is a table" in real.text_of(office.requests[0]["messages"][0])
    assert "data:image/png;base64," in json.dumps(office.requests[1]["messages"])
    assert "<img" not in json.dumps(office.requests[1]["messages"])
    chart = page.frame_locator("iframe").get_by_alt_text("A picture from the cell")
    await expect(chart).to_be_visible()
    assert await chart.evaluate("picture => picture.naturalWidth") > 400
    await expect(page.get_by_role("cell", name="3400")).to_be_visible()  # the card's preview
    async with page.expect_download() as started:
        await page.get_by_role("button", name="Download").first.click()
    delivered = (await (await started.value).path()).read_bytes()
    by_file = {"sha256": hashlib.sha256(delivered).hexdigest()}
    found = office.gateway.http.get(ALL, params=by_file).json()["conversations"]
    assert [each["key"] for each in found] == [page.url.rpartition("/")[2]]
    panel = page.locator("#controls-container")
    await panel.get_by_text("outputs", exact=True).click()
    await expect(panel.get_by_text("totals.xlsx")).to_be_visible()
    if picture := os.environ.get("OPEN_WEBUI_PICTURE"):
        await page.screenshot(path=picture)

    # The next day, on a gateway that has restarted.
    office.gateway.stop()
    office.gateway.start()
    await real.say(page, "Which is best?")
    await expect(page.get_by_text("Done. South")).to_be_visible()
    await panel.get_by_text("ranking.csv").click()  # with no refresh by hand
    await expect(panel.get_by_role("cell", name="2000")).to_be_visible()
    await page.reload()
    await expect(chart).to_be_visible()
    (conversation,) = await recorded(office, page)
    assert (conversation["cells"], conversation["user_verified"]) == (2, False)

    await real.choose_terminal(other, "Python")
    await real.say(other, "What is here?")
    await expect(other.get_by_text("Done. [] False")).to_be_visible()
    assert (await recorded(office, other))[0]["user"] != conversation["user"]

    async def status_for(person):
        token = await person.evaluate("localStorage.token")
        headers = {"Authorization": f"Bearer {token}", "X-Session-Id": conversation["key"]}
        view = f"{office.url}/api/v1/terminals/kernelgateway/files/view?path=/outputs/totals.xlsx"
        return (await person.request.get(view, headers=headers)).status

    assert [await status_for(page), await status_for(other)] == [200, 404]

    await real.say(other, "Take your time.")
    path = f"{ALL}/{(await recorded(office, other))[0]['id']}"
    until(lambda: office.gateway.http.get(path).json()["running"])
    await other.get_by_role("button", name="Stop").click()
    until(lambda: "interrupted" in office.gateway.http.get(path).json()["statuses"])


async def test_a_person_who_signed_in_is_named_and_their_cell_waits_for_an_approver(office):
    page, http = office.colleague, office.gateway.http
    await page.evaluate("delete localStorage.selectedTerminalId")
    await page.goto(office.url)
    await real.choose_terminal(page, "As myself")
    await real.say(page, "Tidy up.")
    await expect(page.get_by_text("get_result").first).to_be_attached()
    (waiting,) = http.get("/v1/approvals").json()["approvals"]
    assert waiting["caller"] == "user:colleague@example.com"
    decision = {"approve": True, "code_sha256": waiting["code_sha256"]}
    http.post(f"{ALL}/{waiting['conversation']}/cells/{waiting['cell']}/approval", json=decision)
    await expect(page.get_by_text("Done. tidied")).to_be_visible()
    (conversation,) = await recorded(office, page)
    assert (conversation["user"], conversation["user_verified"]) == ("colleague@example.com", True)
