import re
import subprocess
from pathlib import Path

import pytest

from tests import environments


@pytest.mark.frameworks
def test_jupyters_own_suite_passes(gateway):
    done = subprocess.run(
        environments.command("jupyter-kernel-test", "conformance.py", Path(__file__).parent),
        env=environments.variables(
            KERNELGATEWAY_URL=gateway.url, KERNELGATEWAY_TOKEN=gateway.token
        ),
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    passed = re.findall(r"(?m)^test_(\w+) .* ok$", done.stderr)
    assert len(passed) == 10 and {"is_complete", "clear_output"} <= set(passed), done.stderr
