import hashlib

import pytest

from tests.clamd import MARKER, SIGNATURE
from tests.end_to_end.chats import Chat, codes
from tests.server.calls import conversation_on, refusal


@pytest.mark.parametrize(
    ("sizes", "limit"),
    [([1001], "1,000 bytes"), ([999, 999], "2,000 bytes"), ([1] * 4, "4 files")],
    ids=["one file", "all files", "their number"],
)
def test_over_a_limit_no_file_is_kept_or_cut(chat_in, sizes, limit):
    tight = chat_in("tight")
    tight.ok("open('kept.txt', 'w').write('old')")
    result = tight.run(
        "open('kept.txt', 'w').write('new')\n"
        f"for n, size in enumerate({sizes}): open(f'{{n}}.txt', 'w').write('x' * size)"
    )
    assert (result.status, result.artifacts) == ("artifact_limit", [])
    assert limit in result.text and "Narrow the request" in result.text
    assert (tight.listed("artifacts"), tight.download("kept.txt").text) == (["kept.txt"], "old")
    after = tight.ok("import os; os.listdir(), open('kept.txt').read()")
    assert after.value == "(['kept.txt'], 'old')"


def test_a_profile_narrows_the_types(chat_in):
    result = chat_in("tight").ok("import os; open('a.txt', 'w').write('%PDF-1.7')")
    assert result.artifacts == [] and "application/pdf, is not allowed" in result.text
    chat_in("tight").ok("os.remove('a.txt')")


def test_the_content_gives_the_type_and_a_program_is_withheld(chat):
    result = chat.ok(
        "import pandas as pd\nframe = pd.DataFrame({'a': [-1.5]})\n"
        "frame.to_csv('t.csv'); frame.to_excel('t.xlsx'); frame.to_parquet('t.txt')\n"
        "frame.to_html('page.png'); open('program.csv', 'wb').write(b'\\x7fELF')"
    )
    assert {file.name: file.media_type for file in result.artifacts} == {
        "t.csv": "text/csv",
        "t.xlsx": "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet",
        "t.txt": "application/vnd.apache.parquet",
        "page.png": "text/html",
    }
    for file in result.artifacts:
        reply = chat.download(file.name)
        assert hashlib.sha256(reply.content).hexdigest() == file.sha256
        assert reply.headers["Content-Disposition"].startswith("attachment;")
    assert codes(result) == ["artifact_withheld"]
    assert refusal(chat.download("program.csv")) == (403, "artifact_withheld")


def test_a_csv_with_a_formula_gets_a_notice_and_stays_as_it_is(chat):
    result = chat.ok("open('f.csv', 'w').write('a,b\\n1,-2\\n3,=A1\\n')")
    assert codes(result) == ["csv_formula"] and "line 3" in result.text
    assert chat.download("f.csv").text == "a,b\n1,-2\n3,=A1\n"


@pytest.fixture
def stop_scanner(scanner_socket):
    away = scanner_socket.with_name("away")
    yield lambda: scanner_socket.rename(away)
    away.rename(scanner_socket)


def test_an_unchanged_file_is_not_fetched_scanned_or_listed_again(chat, stop_scanner):
    assert chat.ok("open('same.txt', 'w').write('a')").artifacts
    stop_scanner()
    result = chat.ok("open('same.txt').read()")
    assert (result.artifacts, result.notices) == ([], [])
    assert chat.download("same.txt").text == "a"


def test_an_infected_input_is_refused_and_each_verdict_is_recorded(chat):
    chat.upload("in.txt", b"harmless")
    reply = chat.put("in.txt", MARKER)
    assert refusal(reply) == (400, "input_infected") and SIGNATURE in reply.text
    assert chat.ok("open('/inputs/in.txt').read()").value == "'harmless'"
    assert chat.recorded("input_added")[-1]["scan"]["verdict"] == "clean"
    assert chat.recorded("input_refused")[-1]["scan"]["verdict"] == "infected"


def test_an_infected_artifact_is_withheld_also_inside_an_archive(chat):
    result = chat.ok(
        "import zipfile\nopen('fine.txt', 'w').write('a')\n"
        f"with zipfile.ZipFile('bad.zip', 'w', 8) as file: file.writestr('a', {MARKER} * 9)"
    )
    assert [file.name for file in result.artifacts] == ["fine.txt"] and SIGNATURE in result.text
    assert refusal(chat.download("bad.zip")) == (403, "artifact_withheld")
    files = chat.recorded("cell_finished", result)[0]["files"]
    verdicts = {file["name"]: file["scan"]["verdict"] for file in files}
    assert verdicts == {"bad.zip": "infected", "fine.txt": "clean"}
    by_hash = {"sha256": next(file["sha256"] for file in files if file["withheld"])}
    assert chat.http.get(f"{chat.path}/artifacts/bad.zip", params=by_hash).status_code == 403


def test_nothing_passes_while_the_scanner_is_down(chat, stop_scanner):
    stop_scanner()
    assert refusal(chat.put("late.txt", b"a")) == (503, "scan_failed")
    assert "late.txt" not in chat.listed("inputs")
    result = chat.ok("open('late.txt', 'w').write('a')")
    assert result.artifacts == [] and "could not be scanned" in result.text
    assert refusal(chat.download("late.txt")) == (403, "artifact_withheld")
    assert chat.recorded("cell_finished", result)[0]["files"][0]["scan"]["verdict"] == "failed"


def test_without_a_scanner_the_record_says_so(gateway):
    with conversation_on(gateway.http) as path:
        chat = Chat(gateway.http, path)
        chat.upload("a.txt", b"a")
        chat.ok("open('b.txt', 'w').write('b')")
        files = chat.recorded("input_added") + chat.recorded("cell_finished")[0]["files"]
    assert [file["scan"]["verdict"] for file in files] == ["not scanned"] * 2
