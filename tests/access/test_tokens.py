import subprocess
import sys
from contextlib import closing

import pytest
from click.testing import CliRunner

from kernelgateway.access.tokens import Caller, Role, Tokens
from kernelgateway.cli import main
from kernelgateway.errors import Conflict, Invalid, NotFound
from kernelgateway.record.record import Record


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "data"


@pytest.fixture
async def record(folder):
    record = Record(folder)
    yield record
    await record.close()


@pytest.fixture
def tokens(folder):
    with closing(Tokens(folder)) as tokens:
        yield tokens


def test_a_secret_gives_its_caller_and_is_not_stored(tokens, folder):
    secret = tokens.create("ana", "acme", [Role.agent, "reviewer"])
    assert tokens.authenticate(secret) == Caller(
        "ana", "acme", frozenset({Role.agent, Role.reviewer})
    )
    stored = b"".join(path.read_bytes() for path in folder.iterdir())
    assert b"acme" in stored
    assert secret.encode() not in stored
    assert {path.stat().st_mode & 0o077 for path in [folder, *folder.iterdir()]} == {0}
    for wrong in ("", secret[:-1], secret + " ", "\ud800"):
        assert tokens.authenticate(wrong) is None


def test_another_process_revokes_at_once_while_a_gateway_has_the_folder(record, tokens, folder):
    secret = tokens.create("ana", "acme", [Role.agent])
    assert tokens.authenticate(secret)
    program = (
        "import sys, pathlib; from kernelgateway.access.tokens import Tokens;"
        "Tokens(pathlib.Path(sys.argv[1])).revoke('ana')"
    )
    subprocess.run([sys.executable, "-c", program, folder], check=True)
    assert tokens.authenticate(secret) is None
    assert [(token.name, bool(token.revoked)) for token in tokens.list()] == [("ana", True)]


def test_a_name_is_never_used_twice(tokens):
    tokens.create("ana", "acme", [Role.agent])
    tokens.revoke("ana")
    for name in ("ana", "ANA"):
        with pytest.raises(Conflict):
            tokens.create(name, "other", [Role.admin])


def test_bad_names_and_roles_are_refused(tokens):
    for name, tenant, roles in [
        ("environment", "acme", ["agent"]),
        ("Embedded", "acme", ["agent"]),
        ("a\n", "acme", ["agent"]),
        ("ana", "", ["agent"]),
        ("ana", "acme", []),
        ("ana", "acme", ["root"]),
    ]:
        with pytest.raises(Invalid):
            tokens.create(name, tenant, roles)
    with pytest.raises(NotFound):
        tokens.revoke("ana")
    assert tokens.list() == []


def test_some_other_folder_does_not_pass_for_one_without_tokens(tmp_path):
    result = CliRunner().invoke(main, ["token", "list", "--data-dir", str(tmp_path)])
    assert result.exit_code == 2 and "no data folder" in result.output
    assert list(tmp_path.iterdir()) == []
