"""The real SDKs, each in an environment of its own."""

import re
import subprocess
from pathlib import Path

import pytest

from tests import environments

pytestmark = pytest.mark.frameworks
HERE = Path(__file__).parent
MANUAL = (environments.ROOT / "docs/e2b.md").read_text()


@pytest.fixture(scope="module")
def variables(gateway):
    return environments.variables(
        E2B_API_URL=gateway.url,
        E2B_SANDBOX_URL=gateway.url,
        E2B_API_KEY=gateway.make_token("e2b-application", ["agent"], for_e2b=True),
        APPROVER_TOKEN=gateway.make_token("e2b-approver", ["approver"]),
    )


def run(source, suffix, folder, variables):
    (folder / f"script{suffix}").write_text(source)
    name = "e2b" if suffix == ".py" else "e2b-js"
    command = environments.command(name, f"script{suffix}", folder)
    done = subprocess.run(command, env=variables, capture_output=True, text=True, timeout=240)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.parametrize("script", ["with_python.py", "with_javascript.mjs"])
def test_the_sdk_works_unmodified(script, tmp_path, variables):
    run((HERE / script).read_text(), Path(script).suffix, tmp_path, variables)


@pytest.mark.parametrize(("language", "suffix"), [("python", ".py"), ("js", ".mjs")])
def test_the_manuals_example_runs(language, suffix, tmp_path, variables):
    source = re.search(rf"```{language}\n(.*?)```", MANUAL, re.DOTALL)[1]
    assert run(source, suffix, tmp_path, variables) == "42\n"
