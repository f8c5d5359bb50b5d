import os
import re
import shutil
import subprocess
import sys
from pathlib import Path
from typing import get_args

from kernelgateway.results import CellResult, Status
from kernelgateway.server.openapi import who
from kernelgateway.server.routes import ROUTES
from tests.components import missing

PROJECT = Path(__file__).parents[2]
MANUAL = (PROJECT / "docs/api.md").read_text()


def section(title):
    return MANUAL.partition(f"## {title}\n")[2].partition("\n## ")[0]


def test_the_manual_gives_every_route_with_its_roles_and_fields():
    rows = re.findall(r"^\| `(\w+ .*?)` \| (.*?) \|(.*?)\|", section("Routes"), re.MULTILINE)
    written = {
        line.replace("…", "/v1/conversations/{id}"): (needs, re.findall(r"`(\w+)`(\??)", takes))
        for line, needs, takes in rows
    }

    def fields(route):
        found = getattr(route.body or route.query, "model_fields", {})
        return [(name, "" if field.is_required() else "?") for name, field in found.items()]

    assert written == {f"{r.method} {r.path}": (who(r.rights), fields(r)) for r in ROUTES}


def test_the_manual_gives_every_field_and_status_of_a_result():
    words = set(re.findall(r"`(\w+)`", section("The result of a cell")))
    assert {*CellResult.model_fields, *get_args(Status)} <= words


def test_the_manuals_error_codes_exist():
    source = "".join(path.read_text() for path in (PROJECT / "kernelgateway").rglob("*.py"))
    codes = re.findall(r"`(\w+)`", section("Errors"))
    assert codes and [code for code in codes if f'"{code}"' not in source] == []


def test_the_first_conversation_runs(gateway, tmp_path):
    if not shutil.which("curl"):
        missing("curl is not installed")
    environment = {
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        "KERNELGATEWAY_URL": gateway.url,
        "KERNELGATEWAY_TOKEN": gateway.token,
    }
    shown = section("A first conversation") + section("A conversation by key")
    script = "".join(re.findall(r"```sh\n(.*?)```", shown, re.DOTALL))
    subprocess.run(["sh", "-ec", script], cwd=tmp_path, env=environment, check=True)
    assert (tmp_path / "large.csv").read_text() == "item,amount\nb,3\n"
    assert "large.csv" in (tmp_path / "conversation.ipynb").read_text()
    [keyed] = gateway.http.get("/v1/conversations?key=chat-42&user=u-7").json()["conversations"]
    gateway.http.delete(f"/v1/conversations/{keyed['id']}")
