import hashlib
import io
import zipfile

import nbformat
import pytest

from kernelgateway.access.tokens import Role
from kernelgateway.evidence.verify import verify
from tests.server.calls import conversation_on, refusal, run, until

TABLE = b"item,amount\nonly in the tests of the record,1\n"
TABLE_SHA256 = hashlib.sha256(TABLE).hexdigest()


@pytest.fixture(scope="module")
def team(strict):
    """A client for each role, in a tenant of their own."""
    return {role: strict.client(strict.make_token(f"team-{role}", [role], "team")) for role in Role}


@pytest.fixture(scope="module")
def past(team):
    """Three conversations, oldest first. The last is the reviewer's, and is open."""
    with conversation_on(team["agent"], model="old", metadata={"ticket": 7}) as first:
        team["agent"].put(f"{first}/inputs/a.csv", content=TABLE)
    with conversation_on(team["agent"], model="new") as second:
        run(team["agent"], second, "1 / 0")
    with conversation_on(team["reviewer"]) as third:
        yield [team["reviewer"].get(path).json() for path in (first, second, third)]


def test_listing_is_newest_first_filtered_and_paged(team, past):
    def listed(role="reviewer", **query):
        page = team[role].get("/v1/conversations", params=query).json()
        ids = [info["id"] for info in past]
        return [ids.index(info["id"]) for info in page["conversations"]], page["next"]

    assert past[0]["metadata"] == {"ticket": 7}
    assert team["admin"].get("/v1/conversations").json()["conversations"] == past[::-1]
    assert [info["state"] for info in past] == ["ended", "ended", "idle"]
    assert listed() == listed("admin") == listed(since="2020-01-01") == ([2, 1, 0], None)
    assert listed("agent") == listed(status="ended") == ([1, 0], None)
    assert listed(model="old") == listed(sha256=TABLE_SHA256) == ([0], None)
    assert listed(status="error") == ([1], None)
    assert listed(status="open") == ([2], None)
    assert listed(since=past[1]["created"], until=past[2]["created"]) == ([1], None)
    first_page, cursor = listed(limit=2)
    assert (first_page, listed(limit=2, cursor=cursor)) == ([2, 1], ([0], None))


def test_the_record_outlasts_the_end_and_each_read_is_logged(strict, team, past):
    path = f"/v1/conversations/{past[0]['id']}"
    notebook, bundle = (team["reviewer"].get(f"{path}/{part}") for part in ("notebook", "bundle"))
    nbformat.validate(nbformat.reads(notebook.text, 4))
    assert TABLE_SHA256 in notebook.text
    assert notebook.headers["Content-Disposition"].startswith("attachment")
    with zipfile.ZipFile(io.BytesIO(bundle.content)) as zipped:
        assert {notebook.content, TABLE} == set(map(zipped.read, zipped.namelist()))
    until(lambda: not strict.nameless_files())

    for role in ("agent", "reviewer"):
        team[role].get(f"{path}/inputs")
    reads = team["reviewer"].get(f"{path}/reads").json()["reads"]
    assert [(read["caller"], read["what"]) for read in reads] == [
        ("team-reviewer", what) for what in ("notebook", "bundle", "inputs", "reads")
    ]


def test_a_purge_deletes_the_record_and_the_files_that_nothing_else_uses(strict, past):
    def stored(sha256):
        return bool(strict.files_named(sha256))

    with conversation_on(strict.http) as path:
        strict.http.put(f"{path}/inputs/shared.csv", content=TABLE)
        own = strict.http.put(f"{path}/inputs/own", content=b"to be purged").json()["sha256"]
        assert stored(own)
        assert strict.http.delete(f"{path}/record").status_code == 204
    assert refusal(strict.http.get(f"{path}/notebook")) == (404, "conversation_not_found")
    assert (stored(own), stored(TABLE_SHA256)) == (False, True)
    assert not stored(f"*{path.rpartition('/')[2]}*")


def test_a_long_notebook_comes_in_pieces_and_a_short_one_with_its_size(gateway):
    with conversation_on(gateway.http) as path:
        short = gateway.http.get(f"{path}/notebook")
        for _ in range(8):
            run(gateway.http, path, f"# {'x' * 80_000}")
        long = gateway.http.get(f"{path}/notebook")
    assert int(short.headers["Content-Length"]) == len(short.content)
    assert long.headers["Transfer-Encoding"] == "chunked"
    assert verify(long.content, keys=[]).entries
