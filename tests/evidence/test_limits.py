"""Small files that would take gigabytes to parse, and a disk without room."""

import json
import subprocess
import sys
import zipfile
from contextlib import contextmanager
from unittest import mock

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kernelgateway.errors import Unavailable
from kernelgateway.evidence import chain
from kernelgateway.evidence import verify as verifying
from kernelgateway.evidence.verify import VerificationError, read_notebook, verify
from kernelgateway_runtime import link
from tests.evidence import sample as s

TEXT = st.text('\\",[{a', max_size=8)
JSON = st.recursive(
    TEXT | st.none(), lambda inner: st.lists(inner) | st.dictionaries(TEXT, inner), max_leaves=6
)


def marks(value):
    if not isinstance(value, dict | list):
        return 0
    inner = value.values() if isinstance(value, dict) else value
    return max(1, len(value)) + sum(map(marks, inner))


@given(st.lists(JSON, max_size=4), st.integers(1, 9))
def test_values_are_counted_whatever_the_strings_hold_and_wherever_they_are_cut(value, step):
    text = json.dumps(value).encode()
    with mock.patch.object(link, "_SCAN_BYTES", step):
        assert link.has_too_many_values(text, marks(value) - 1)
        assert not link.has_too_many_values(text, marks(value))


def test_an_endless_file_is_refused_at_the_limit(monkeypatch, tmp_path):
    monkeypatch.setattr(verifying, "MOST_BYTES", 1 << 20)
    (path := tmp_path / "long").write_bytes(b" " * (5 << 20))
    assert len(read_notebook(path)) == 2 << 20
    with pytest.raises(VerificationError, match="limit of 1 MiB"):
        verify(read_notebook(path), keys=[])


def test_a_binary_file_is_refused_by_its_start(tmp_path):
    (path := tmp_path / "zeros").write_bytes(bytes(5 << 20))
    assert len(read_notebook(path)) == 1 << 20
    with pytest.raises(VerificationError, match="not strict JSON"):
        verify(read_notebook(path), keys=[])


@pytest.mark.parametrize(
    ("event", "change"),
    [
        (s.finished(1), {"files": [{}] * 999}),
        (s.finished(1), {"used": {"read": [0] * 999}}),
        (s.finished(1), {"table": {"rows": [[{}] * 99] * 99}}),
        (s.started(), {"limits": dict.fromkeys(map(str, range(999)))}),
    ],
)
def test_many_malformed_items_in_one_event_make_few_errors(event, change):
    link = {"seq": 1, "time": "", "hash": "", "event": event.model_dump() | change}
    with pytest.raises(VerificationError, match="not one that this release knows") as raised:
        verifying._entries([link], chain.Head("c", 1, "", False))
    assert raised.value.__context__.error_count() < 20


async def test_a_cell_that_a_kill_cut_off_gets_its_result_on_a_full_disk(
    record, folder, monkeypatch
):
    @contextmanager
    def lent():
        record._store.writer._database.execute(f"PRAGMA max_page_count={1 << 30}")
        yield

    # SQLite's own cap on its size gives the same error as a full disk.
    await record.append("c", s.started(), s.submitted(1))
    record._store.submit(lambda db: db.execute("PRAGMA max_page_count=1").fetchall()).result()
    monkeypatch.setattr(record._store.reserve, "lent", lent)
    with pytest.raises(Unavailable, match="the disk is full"):
        await record.append("c", s.finished(1, text="x" * 99_000))
    await record.append("c", s.finished(1, text="x" * 99_000, stopped="gateway"))
    assert await record.unfinished() == []


@pytest.mark.slow
@pytest.mark.parametrize(
    ("command", "code", "millions", "cause"),
    [
        ("verify", 1, 100, "limit of 20,000,000 JSON values"),
        ("replay", 2, 100, "limit of 20,000,000 JSON values"),
        ("verify", 1, 9, "memory|malformed"),
    ],
)
def test_a_bundle_of_empty_objects_is_refused_in_one_line(tmp_path, command, code, millions, cause):
    path = tmp_path / "bundle.zip"
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as bundle:
        with bundle.open("notebook.ipynb", "w") as notebook:
            notebook.write(b'{"metadata": {"kernelgateway": {"format": 2, "entries": [')
            notebook.writelines(b"{}," * 1_000_000 for _ in range(millions))
            notebook.write(b"{}]}}}")
        bundle.writestr(f"files/{'0' * 64}", bytes(1 << 20), zipfile.ZIP_STORED)
    limited = ["sh", "-c", 'ulimit -v 1500000; exec "$@"', "sh", sys.executable]
    done = subprocess.run(
        [*limited, "-m", "kernelgateway", command, path], capture_output=True, text=True
    )
    [said] = (done.stdout + done.stderr).splitlines()
    assert done.returncode == code
    assert any(words in said for words in cause.split("|")), said
