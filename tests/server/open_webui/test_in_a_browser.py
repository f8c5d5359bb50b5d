"""Two members of staff in the real Open WebUI, and a reviewer in JupyterHub, in Chromium."""

import contextlib
import hashlib
import json
import os
import re
import shlex
import shutil
import time
from types import SimpleNamespace

import openpyxl
import pytest
from playwright.async_api import async_playwright, expect

from kernelgateway.access.tokens import Tokens
from tests.access.provider import AUDIENCE, CLIENT_SECRET, Provider, free_port
from tests.client.proxy import listening
from tests.components import missing
from tests.environments import ROOT
from tests.extensions.jupyterlab import hub
from tests.extensions.jupyterlab.browser import document, open_in_lab, picture
from tests.served import Served
from tests.server.calls import conversation_on, until
from tests.server.open_webui import real

pytestmark = pytest.mark.frameworks
expect.set_options(timeout=60_000)

ALL = "/v1/conversations"
GROUPS = {"analyst": ["staff"], "colleague": ["staff"], "auditor": ["audit", "audit-leads"]}
PEOPLE = {
    login: {"email": f"{login}@example.com", "name": login.title(), "groups": groups}
    for login, groups in GROUPS.items()
}
# The provider's tokens for the review last a second, and the gateway allows 30 s between clocks.
TOKEN_SECONDS = 32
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


def from_the_guide(**addresses):
    """The blocks of its section on people, with our addresses in place of the examples."""
    guide = (ROOT / "docs/guides/operator.md").read_text()
    section = re.search(r"(?ms)^## Let people in$.*?^## ", guide)[0]
    for name, address in addresses.items():
        section = section.replace(f"https://{name}.example.com", address)
    section = re.sub(r"\bSECRET", CLIENT_SECRET, section).replace(
        '"kernelgateway"', f'"{AUDIENCE}"'
    )
    return re.findall(r"(?ms)^```\w+\n(.*?)^```", section)


@pytest.fixture(scope="module")
async def office(gateway, tmp_path_factory):
    """The shared `gateway` has built the image, which needs the network."""
    if not shutil.which("chromium"):
        missing("chromium is not installed")
    folder, hubs_folder = tmp_path_factory.mktemp("open-webui"), tmp_path_factory.mktemp("hub")
    async with contextlib.AsyncExitStack() as running:
        start, requests = running.enter_context, []
        start(real.own_network())
        port = free_port()
        callbacks = [
            f"http://127.0.0.1:{port}/oauth/oidc/callback",
            f"{hub.URL}/hub/oauth_callback",
        ]
        provider, providing = Provider(folder, PEOPLE, callbacks), start(contextlib.ExitStack())
        providing.enter_context(provider.running())
        own = Served("local", tmp_path_factory.mktemp("gateway"), {"pool": 0})
        own.port = free_port()
        settings, variables, hubs_config, commands = from_the_guide(
            login=provider.issuer, gateway=f"http://127.0.0.1:{own.port}", review=hub.URL
        )
        with (own.folder / "gateway.toml").open("a") as file:
            file.write(settings)
        own.http = start(start(own).client())

        (key,) = (own.data_dir / "public-keys").iterdir()
        hubs_config = hubs_config.replace("/etc/kernelgateway/public-key.pem", str(key))
        hubs_config += "c.SignIn.admin_users = {'analyst'}\n"
        start(hub.jupyterhub(hubs_folder, hubs_config, commands))

        with contextlib.closing(Tokens(own.data_dir)) as tokens:
            token = tokens.create("open-webui", "default", ["agent"])
        variables = dict(word.split("=", 1) for word in shlex.split(variables))
        (signed_in,) = json.loads(variables.pop("TERMINAL_SERVER_CONNECTIONS"))
        connections = [
            real.documented_connection(own.url, token),
            signed_in | {"name": "As myself"},
        ]
        model = start(listening(real.scripted_model(SCRIPT, requests)))
        url = start(real.open_webui(folder, model, connections, port, **variables))
        playwright = await running.enter_async_context(async_playwright())
        browser = await playwright.chromium.launch(executable_path=shutil.which("chromium"))
        running.push_async_callback(browser.close)
        pages = {}
        for login in ("analyst", "colleague"):
            pages[login] = await real.signed_in_page(browser, f"{url}/oauth/oidc/login", login)
            await pages[login].locator("#chat-input").wait_for()

        def end_all_sign_ins():
            providing.close()
            providing.enter_context(provider.running())

        parts = {"browser": browser, "end_all_sign_ins": end_all_sign_ins}
        yield SimpleNamespace(gateway=own, url=url, requests=requests, **parts, **pages)


async def ask_for_the_report(page, folder):
    book = openpyxl.Workbook()
    for row in [("Region", "Amount"), ("North", 1200), ("South", 3400), ("North", 800)]:
        book.active.append(row)
    book.save(folder / "sales.xlsx")
    await page.locator("input[type=file][multiple]").first.set_input_files(folder / "sales.xlsx")
    await real.say(page, REPORT)
    await expect(page.get_by_text("Sales total 5,400.")).to_be_visible()


async def downloaded(page):
    async with page.expect_download() as started:
        await page.get_by_role("button", name="Download").first.click()
    return await (await started.value).path()


async def recorded(office, page):
    await page.wait_for_url("**/c/*")
    key = page.url.rpartition("/")[2]
    return office.gateway.http.get(ALL, params={"key": key}).json()["conversations"]


async def test_a_workbook_becomes_a_chart_and_a_report_and_the_chat_goes_on(office, tmp_path):
    page, other = office.analyst, office.colleague
    await real.choose_terminal(page, "Python")
    await ask_for_the_report(page, tmp_path)

    # The model was told of the table, and saw the chart. So did the person.
    assert "'/inputs/sales.xlsx' is a table" in real.text_of(office.requests[0]["messages"][0])
    assert "data:image/png;base64," in json.dumps(office.requests[1]["messages"])
    assert "<img" not in json.dumps(office.requests[1]["messages"])
    chart = page.frame_locator("iframe").get_by_alt_text("A picture from the cell")
    await expect(chart).to_be_visible()
    assert await chart.evaluate("picture => picture.naturalWidth") > 400
    await expect(page.get_by_role("cell", name="3400")).to_be_visible()  # the card's preview
    delivered = (await downloaded(page)).read_bytes()
    by_file = {"sha256": hashlib.sha256(delivered).hexdigest()}
    found = office.gateway.http.get(ALL, params=by_file).json()["conversations"]
    assert [each["key"] for each in found] == [page.url.rpartition("/")[2]]
    panel = page.locator("#controls-container")
    await panel.get_by_text("outputs", exact=True).click()
    await expect(panel.get_by_text("totals.xlsx")).to_be_visible()
    if path := os.environ.get("OPEN_WEBUI_PICTURE"):
        await page.screenshot(path=path)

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


async def test_a_reviewer_signs_in_finds_a_report_by_its_file_and_approves_its_chats_cell(
    office, tmp_path
):
    staff, http, auditor = office.colleague, office.gateway.http, "user:auditor@example.com"
    start = await real.signed_in_page(office.browser, hub.URL, "auditor")
    await expect(start.locator("header")).to_contain_text("auditor@example.com", timeout=90_000)
    first_token_expires = time.monotonic() + TOKEN_SECONDS

    await staff.evaluate("delete localStorage.selectedTerminalId")
    await staff.goto(office.url)
    await real.choose_terminal(staff, "As myself")
    await ask_for_the_report(staff, tmp_path)
    report = await downloaded(staff)
    await real.say(staff, "Tidy up.")
    (chat,) = await recorded(office, staff)
    assert (chat["user"], chat["user_verified"]) == ("colleague@example.com", True)

    # Payroll has the same file, and is not the auditor's to see.
    with conversation_on(http, profile="payroll", user="colleague@example.com") as payroll:
        assert http.put(f"{payroll}/inputs/totals.xlsx", content=report.read_bytes()).is_success
    async with start.expect_navigation():
        await start.locator("#file").set_input_files(report)
    await expect(start.locator("tbody")).not_to_contain_text(payroll.rpartition("/")[2][:8])
    row = start.locator("tbody tr", has_text="colleague@example.com")
    lab = await open_in_lab(start, row, "colleague")
    await expect(document(lab).locator(".alert-success")).to_contain_text("Verified.")
    await expect(document(lab).locator(".kg-Found")).to_contain_text("Your file is outputs/totals")
    await document(lab).get_by_role("link", name="Take a copy and run cells").click()
    cell = document(lab).locator(".jp-CodeCell").first

    async def run_in_the_copy(code, shown):
        await cell.locator(".cm-content").fill(code)
        await lab.keyboard.press("Control+Enter")
        await expect(cell.locator(".jp-OutputArea-output")).to_have_text(shown)

    await run_in_the_copy("import os; print(*os.listdir('/inputs'))", "sales.xlsx")
    await start.bring_to_front()
    await picture(start, "signed-in")
    await row.get_by_role("link", name="waits for approval").click()
    await expect(start.locator(".approval h2")).to_contain_text("for colleague@example.com")
    await start.get_by_role("button", name="Approve").click()
    await expect(staff.get_by_text("Done. tidied")).to_be_visible()

    until(lambda: time.monotonic() > first_token_expires, 2 * TOKEN_SECONDS)
    await lab.bring_to_front()
    await run_in_the_copy("print(os.getcwd())", "/outputs")
    entries = http.get(f"{ALL}/{chat['id']}/notebook").json()["metadata"]["kernelgateway"][
        "entries"
    ]
    decisions = [each["event"] for each in entries if each["event"]["type"] == "approval_decided"]
    assert [(each["decision"], each["caller"]) for each in decisions] == [("approved", auditor)]
    reads = http.get(f"{ALL}/{chat['id']}/reads").json()["reads"]
    assert {"notebook", "fork"} <= {read["what"] for read in reads if read["caller"] == auditor}
    (fork,) = http.get(ALL, params={"caller": auditor}).json()["conversations"]
    assert (fork["parent"], fork["cells"]) == (chat["id"], 2)

    # Not even an admin of the hub acts under the auditor's name.
    intruder = await real.signed_in_page(
        office.browser, f"{hub.URL}/user/auditor/review", "analyst"
    )
    await intruder.get_by_role("button", name="Authorize").click()
    await expect(intruder.locator("body")).to_contain_text("403")

    office.end_all_sign_ins()
    await start.bring_to_front()
    await expect(start.locator("#trouble")).to_contain_text("sign in again")
    await start.reload()
    await expect(start.locator("[name=login]")).to_be_visible()
