"""`allow_shell`, set as the manual shows."""

import os
import re
import shutil
import tomllib
from pathlib import Path

import pytest

from kernelgateway.errors import Unavailable
from kernelgateway.gateway.gateway import open_gateway
from kernelgateway.sandbox.image import ensure_image
from tests.talks import Talk, notices, settings_for

MANUAL = (Path(__file__).parents[2] / "docs/policy.md").read_text()
EXAMPLE = re.search(r"## A shell\n.*?```toml\n(.*?)```", MANUAL, re.DOTALL)[1]


@pytest.fixture(scope="module")
async def shell(backend, tmp_path_factory):
    if backend == "kubernetes":
        pytest.skip("the cluster's image is built without a shell")
    profiles = tomllib.loads(EXAMPLE)["profiles"]
    settings = settings_for(backend, tmp_path_factory.mktemp("data"), profiles, as_shipped=True)
    async with open_gateway(settings) as gateway, await Talk.start(gateway) as talk:
        await talk.upload("sales.csv", "city,sum\nŁódź,3\nBonn,4\nŁódź,5\n".encode())
        yield talk


@pytest.mark.parametrize(
    ("code", "printed"),
    [
        ("!tail -n +2 /inputs/sales.csv | cut -d, -f1 | sort -u", "Bonn\nŁódź\n"),
        ("word = 'a'\nprint(1)\n!echo {word} $word >&2\nprint(2)", "1\na a\n2\n"),
        ("def f(word):\n    !echo {word}\nf('local')", "local\n"),
        ("!exit 3\nprint(_exit_code)", "3\n"),
        ("lines = !grep Bonn /inputs/sales.csv\nprint(lines)", "['Bonn,4']\n"),
        ("%%capture caught\n!echo hidden", ""),
        ("%ls /inputs", "sales.csv\n"),
        ("%%sh\nawk -F, '{ sum += $2 } END { print sum }' /inputs/sales.csv", "12\n"),
        ("%%bash\nset -eo pipefail\nseq 99999 | grep 7 >/dev/null\ncat <(echo ok)", "ok\n"),
        (
            "!cd /tmp; seq 2 >a; sed -i 1d a; cp -p a b; mv b /outputs; cat /outputs/b",
            "2\n",
        ),
        ("!cd /inputs && tar czf /tmp/t.tgz sales.csv && tar tzf /tmp/t.tgz", "sales.csv\n"),
        ("import os\nos.system('echo hi | cat /dev/stdin');", "hi\n"),
        ("!python -c 'print(6 * 7)'", "42\n"),
    ],
)
async def test_commands_run_as_in_a_notebook(shell, code, printed):
    result = await shell.ok(code)
    assert (result.stdout, result.stderr) == (printed, "")
    assert "threads_paused" not in notices(result)


async def test_a_script_that_fails_is_an_error(shell):
    assert (await shell.run("%%sh\nexit 2")).error.name == "CalledProcessError"


@pytest.mark.parametrize("code", ["!echo begun; sleep 99\nkept = 0", "%%sh\necho begun; sleep 99"])
async def test_the_time_limit_stops_a_command_and_its_cell(shell, code):
    await shell.ok("kept = 1")
    assert (await shell.out_of_time(code)).status == "timeout"
    assert await shell.value("kept") == "1"


async def test_a_script_leaves_rollback_on(shell, after_a_kill):
    await shell.ok("kept = 2")
    await shell.ok("%%sh\ntrue")
    assert (await shell.run("import os; os._exit(1)")).variables == after_a_kill


async def test_a_shell_that_the_manifest_does_not_list_is_found(backend, tmp_path):
    if backend != "local":
        pytest.skip("the image is a folder here")
    rootfs = tmp_path / "rootfs"
    shutil.copytree(ensure_image(), rootfs, symlinks=True, copy_function=_link_or_copy)
    (rootfs / "opt").mkdir()
    shutil.copy("/bin/sh", rootfs / "opt/dash")
    profiles = {"default": {"image": str(rootfs), "allow_processes": True}}
    with pytest.raises(Unavailable, match="its image has a shell"):
        async with open_gateway(settings_for(backend, tmp_path / "data", profiles)):
            pass


def _link_or_copy(source, target):
    try:
        os.link(source, target)
    except OSError:
        shutil.copy(source, target)
