"""What the gateway offers to a reviewer's screens: search, looks, previews and waiting cells."""

import hashlib
import io

import openpyxl
import pytest

from kernelgateway_ipython.preview import first_rows
from tests.server.calls import conversation_on, refusal, run
from tests.server.jupyter.sockets import Socket

LATIN = "Kunde;Betrag\nMüller €;1.234,50\nSumme;1.234,50\n".encode("cp1252")
DRAFT = b"Kunde;Betrag\n"
DRAFT_SHA256 = hashlib.sha256(DRAFT).hexdigest()


@pytest.fixture(scope="module")
def token(gateway):
    return gateway.make_token("looker", ["agent", "reviewer"], "looked")


@pytest.fixture(scope="module")
def http(gateway, token):
    return gateway.client(token)


@pytest.fixture(scope="module")
def job(http):
    asked = {"metadata": {"case": {"ticket": "FIN-4711"}}, "user": "Ada", "profile": "small"}
    with conversation_on(http, **asked) as path:
        http.put(f"{path}/inputs/2024/Umsätze.csv", content=DRAFT)
        http.put(f"{path}/inputs/2024/Umsätze.csv", content=LATIN)
        http.put(f"{path}/inputs/U\u0308bersicht.txt", content=b"named on a Mac")
        run(http, path, "open('100%.txt', 'w').write('words'); 1 / 0")
        run(http, path, "open('broken.xlsx', 'w').write('no workbook')")
    return path


@pytest.mark.parametrize(
    ("search", "found"),
    [
        *((words, True) for words in ("fin-4711", "ada  umsätze", "100%", "looker", "")),
        *((words, True) for words in ("übersicht", "Umsa\u0308tze", DRAFT_SHA256[:12].upper())),
        *((words, False) for words in ("ubersicht", DRAFT_SHA256[:7], "0123456789ab")),
        *((words, False) for words in ("FIN-4712", "ada nobody", "1_0", "' OR 1 --")),
    ],
)
def test_a_search_needs_each_word_and_takes_it_literally(http, job, search, found):
    listed = http.get("/v1/conversations", params={"search": search}).json()["conversations"]
    assert (job.rpartition("/")[2] in [info["id"] for info in listed]) == found


def test_a_listed_conversation_says_how_its_cells_ended(http, job):
    info = http.get(job).json()
    assert {"error"} <= set(info["statuses"])
    assert (info["running"], info["waiting"], info["altered"]) == (0, 0, False)
    assert refusal(http.get("/v1/conversations?search=" + "a+" * 17)) == (400, "bad_search")


def test_a_conversation_is_found_by_its_last_event(http, job):
    updated = http.get(job).json()["updated"]
    for query, found in [("since", 0), ("active_since", 1)]:
        page = http.get("/v1/conversations", params={query: updated, "user": "Ada"}).json()
        assert len(page["conversations"]) == found
    assert not http.get("/v1/conversations?active_since=2999-01-01").json()["conversations"]


def test_a_look_is_a_logged_read_and_changes_no_record(http, job):
    before = http.get(job).json()["events"]
    assert http.get(f"{job}/files/inputs/2024/Umsätze.csv").content == LATIN
    assert http.get(f"{job}/files/outputs/100%25.txt").content == b"words"
    assert http.get(job).json()["events"] == before
    logged = [read["what"] for read in http.get(f"{job}/reads").json()["reads"]]
    assert {"input 2024/Umsätze.csv", "artifact 100%.txt"} <= set(logged)

    earlier = http.get(f"{job}/files/inputs/2024/Umsätze.csv", params={"sha256": DRAFT_SHA256})
    assert earlier.content == DRAFT
    other = {"sha256": "0" * 64}
    assert refusal(http.get(f"{job}/files/inputs/2024/Umsätze.csv", params=other))[0] == 404
    assert refusal(http.get(f"{job}/files/outputs/100%25.txt", params=other))[0] == 404
    assert refusal(http.get(f"{job}/files/100%25.txt")) == (404, "file_not_found")
    assert http.get(f"{job}/damage").json() == {"damaged": []}


def test_a_table_of_an_ended_conversation_is_previewed_in_a_sandbox(http, job):
    shown = http.get(f"{job}/previews/inputs/2024/Umsätze.csv").json()
    assert shown["rows"] == [["Kunde", "Betrag"], ["Müller €", "1.234,50"], ["Summe", "1.234,50"]]
    assert (shown["encoding"], shown["lines"], shown["more_rows"]) == ("cp1252", [1, 2, 3], False)
    refused = http.get(f"{job}/previews/outputs/100%25.txt")
    assert refusal(refused) == (409, "no_preview") and "not a CSV" in refused.text


def test_a_preview_has_every_sheet_and_says_what_it_leaves_out(tmp_path):
    book, data = openpyxl.Workbook(), io.BytesIO()
    book.active.append(["a title"])
    wide = book.create_sheet("Wide")
    for number in range(201):
        wide.append([number, "x" * 300, *range(100)])
    wide.row_dimensions[3].hidden = wide.row_dimensions[201].hidden = True
    wide.column_dimensions["C"].hidden = True
    book.create_sheet("Hidden").sheet_state = "hidden"
    book.save(data)
    (path := tmp_path / "book.xlsx").write_bytes(data.getvalue())

    shown = first_rows(str(path))
    assert (shown["sheet"], shown["sheets"]) == ("Wide", ["Sheet", "Wide", "Hidden"])
    assert (len(shown["rows"]), len(shown["rows"][0])) == (200, 100)
    assert shown["more_rows"] and shown["more_columns"] and shown["rows"][0][1].endswith("…")
    assert (shown["hidden_lines"], shown["hidden_columns"]) == ([3], [3])
    first = first_rows(str(path), "Sheet")
    assert (first["rows"], first["more_rows"], first["more_columns"]) == ([["a title"]], 0, 0)


def test_a_jupyter_client_may_wait_for_the_approver(gateway, token, http):
    approver = gateway.client(gateway.make_token("second-look", ["approver"], "looked"))
    code = "print('ran'); 6 * 7"

    with (
        conversation_on(http, profile="careful") as path,
        Socket(gateway.url, path.rpartition("/")[2], token) as socket,
    ):

        def held():
            id = socket.submit(code, wait_for_approval=True)
            assert "waits for an approver" in socket.until("stream")["content"]["text"]
            return id

        def decided(approve):
            id = held()
            (listed,) = http.get("/v1/conversations?status=waiting").json()["conversations"]
            assert (listed["waiting"], listed["running"]) == (1, 0)
            (waiting,) = approver.get("/v1/approvals").json()["approvals"]
            seen = hashlib.sha256(code.encode()).hexdigest()
            decision = {"approve": approve, "code_sha256": seen}
            approver.post(f"{path}/cells/{waiting['cell']}/approval", json=decision)
            return socket.answer(id)

        answer = decided(True)
        assert (answer.content["status"], answer.stream("stdout")) == ("ok", "ran\n")
        assert answer.value == "42"
        assert decided(False).error["ename"] == "ApprovalRejected"
        id = held()
        socket.send("interrupt_request", channel="control")
        assert socket.answer(id).error["ename"] == "KeyboardInterrupt"
        assert approver.get("/v1/approvals").json()["approvals"] == []
