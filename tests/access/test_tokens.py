import asyncio
import json
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import datetime

import pytest
from click.testing import CliRunner

from kernelgateway.access.tokens import Role, Tokens
from kernelgateway.cli import main
from kernelgateway.errors import Conflict, Invalid, NotFound
from kernelgateway.record.folder import sqlite
from kernelgateway.record.record import Record
from kernelgateway.record.schema import TOKEN_STEPS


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


async def test_a_secret_gives_its_caller_and_is_not_stored(tokens, folder):
    secret = tokens.create("ana", "acme", [Role.agent, "reviewer"])
    token = await tokens.find(secret)
    assert (token.name, token.tenant, token.roles) == ("ana", "acme", {Role.agent, Role.reviewer})
    assert (token.application, token.profiles, token.expires) == ("ana", None, None)
    stored = b"".join(path.read_bytes() for path in folder.iterdir())
    assert b"acme" in stored
    assert secret.encode() not in stored
    assert {path.stat().st_mode & 0o077 for path in [folder, *folder.iterdir()]} == {0}
    for wrong in ("", secret[:-1], secret + " ", "\ud800"):
        assert await tokens.find(wrong) is None


async def test_another_process_revokes_at_once_while_a_gateway_has_the_folder(
    record, tokens, folder
):
    secret = tokens.create("ana", "acme", [Role.agent])
    assert await tokens.find(secret)
    program = (
        "import sys, pathlib; from kernelgateway.access.tokens import Tokens;"
        "Tokens(pathlib.Path(sys.argv[1])).revoke('ana')"
    )
    await asyncio.to_thread(subprocess.run, [sys.executable, "-c", program, folder], check=True)
    assert await tokens.find(secret) is None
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


def command(folder, line):
    return CliRunner().invoke(main, ["token", *line.split(), "--data-dir", str(folder)])


def test_the_command_sets_and_lists_an_application_profiles_and_an_expiry(folder):
    made = command(
        folder, "create web-2 --application web --profile default --profile b --expires 90d"
    )
    assert made.exit_code == 0 and "no profile b." in made.stderr
    [token] = json.loads(command(folder, "list --json").stdout)
    assert (token["application"], token["profiles"]) == ("web", ["b", "default"])
    life = datetime.fromisoformat(token["expires"]) - datetime.fromisoformat(token["created"])
    assert round(life.total_seconds() / 3600) == 90 * 24
    row = command(folder, "list").stdout.splitlines()[1].split()
    assert row[:5] == ["web-2", "default", "web", "agent", "b,default"]


@pytest.mark.parametrize("duration", ["90", "0d", "-1d", "1.5h", "1y", "9999999w", "soon"])
def test_a_duration_that_is_unclear_or_out_of_range_makes_no_token(folder, duration):
    refused = command(folder, f"create web --expires={duration}")
    assert refused.exit_code == 2 and "--expires" in refused.stderr
    assert not folder.exists()


def test_a_token_joins_an_application_only_when_asked_to(tokens):
    tokens.create("web-1", "acme", ["agent"], application="web")
    for name in ("web", "default"):
        with pytest.raises(Conflict, match=f"--application {name}"):
            tokens.create(name, "acme", ["agent"])
    tokens.create("web", "acme", ["agent"], application="web")


def test_all_who_upgrade_a_folder_at_once_succeed(folder):
    folder.mkdir()
    sqlite.open_database(folder / "tokens.db", TOKEN_STEPS[0]).close()
    with ThreadPoolExecutor(8) as threads:
        list(threads.map(lambda _: Tokens(folder).close(), range(8)))
    with closing(Tokens(folder)) as tokens:
        assert tokens.list() == []


async def test_a_token_for_e2b_has_the_form_that_its_sdks_demand(tokens, folder):
    secret = command(folder, "create web --e2b").stdout.strip()
    assert re.fullmatch("e2b_[0-9a-f]{64}", secret)
    assert (await tokens.find(secret)).name == "web"
