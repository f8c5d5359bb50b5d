"""`review --url` with a token that is only an approver's, and the guards of its decisions."""

import re

import httpx
import pytest

from tests.server.calls import conversation_on, run

pytestmark = pytest.mark.slow

PAGE = "/review/approvals"


@pytest.fixture(scope="module")
def review(gateway, reviewing, tmp_path_factory):
    token = gateway.make_token("only-approves", ["approver"], "guarded")
    arguments = ["--url", gateway.url, "--copies", tmp_path_factory.mktemp("copies")]
    with reviewing(*arguments, KERNELGATEWAY_TOKEN=token) as started:
        yield started


@pytest.fixture(scope="module")
def agent(gateway):
    return gateway.client(gateway.make_token("guarded-agent", ["agent"], "guarded"))


@pytest.fixture
def waiting(agent):
    with conversation_on(agent, profile="careful") as path:
        cell = run(agent, path, "# </code><script>\rprint('ran')")["id"]
        yield f"{path}/cells/{cell}"


@pytest.fixture
def browser(review):
    """It has the cookies that the printed address sets, and no token."""
    with httpx.Client(base_url=review.origin, trust_env=False, verify=False, timeout=60) as http:
        assert http.get(review.url, follow_redirects=True).url.path == PAGE
        yield http


def form(browser):
    """Where the one card posts to, and what."""
    page = browser.get(PAGE).text
    hidden = re.findall(r'type="hidden" name="(\w+)" value="([^"]*)"', page)
    return re.search(r'action="([^"]*)"', page)[1], dict(hidden) | {"decision": "approved"}


def test_an_approver_sees_each_line_as_text_and_decides_once(browser, review, agent, waiting):
    page = browser.get(PAGE).text
    assert "<code># &lt;/code&gt;&lt;script&gt;</code>" in page and "every_cell" in page
    assert "<code>print(&#39;ran&#39;)</code>" in page
    (card, fields), own = form(browser), {"Origin": review.origin, "Sec-Fetch-Site": "same-origin"}
    assert browser.post(card, data=fields, headers=own).status_code == 200
    assert agent.get(f"{waiting}?wait=60").json()["stdout"] == "ran\n"
    again = browser.post(card, data=fields, headers=own)
    assert again.status_code == 409 and "was approved by only-approves" in again.text


def test_nothing_but_the_pages_own_form_decides(browser, review, agent, waiting):
    card, fields = form(browser)
    for changes, headers, status in [
        ({"_xsrf": ""}, {}, 403),
        ({"_xsrf": "0" * 32}, {}, 403),
        ({}, {"Origin": "http://127.0.0.1:1"}, 403),
        ({}, {"Origin": "null"}, 403),
        ({}, {"Sec-Fetch-Site": "same-site"}, 403),
        ({}, {"Sec-Fetch-Site": "cross-site"}, 403),
        ({}, {"Host": "other.example"}, 403),
        ({}, {"Cookie": f"_xsrf={browser.cookies['_xsrf']}"}, 403),
        ({"sha256": "0" * 64}, {}, 409),
        ({"decision": "yes"}, {}, 400),
        ({"reason": "x" * 300}, {}, 400),
    ]:
        reply = browser.post(card, data=fields | changes, headers=headers)
        assert reply.status_code == status, (changes, headers)
    assert (
        "frame-ancestors 'none'"
        in browser.get(PAGE, params=fields).headers["Content-Security-Policy"]
    )
    assert agent.get(waiting).json()["status"] == "pending_approval"
