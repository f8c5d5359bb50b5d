import os
import re
import shutil
import subprocess
import sys
from pathlib import Path
from typing import get_args

from kernelgateway.results import Status
from tests.components import missing

PROJECT = Path(__file__).parents[2]
MANUAL = (PROJECT / "docs/api.md").read_text()


def section(title):
    return MANUAL.partition(f"## {title}\n")[2].partition("\n## ")[0]


def test_the_manual_says_what_leads_to_each_status():
    page = (PROJECT / "docs/results.md").read_text()
    table = page.partition("## How a cell ends")[2].partition("\n## ")[0]
    assert set(get_args(Status)) <= set(re.findall(r"`(\w+)`", table))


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
