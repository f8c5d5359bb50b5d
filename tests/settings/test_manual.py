import re
from pathlib import Path

from kernelgateway.settings import load_settings

MANUAL = (Path(__file__).parents[2] / "docs/reference/settings.md").read_text()


def test_the_examples_load_and_the_environment_wins_over_the_file(tmp_path):
    toml, variables = re.findall(r"```\w+\n(.*?)```", MANUAL, re.DOTALL)
    (file := tmp_path / "settings.toml").write_text(toml)
    settings = load_settings(file, {}, dict(line.split("=") for line in variables.split()))
    assert (settings.port, settings.retention_days) == (9001, 90)
    assert settings.allowed_hosts == ("gateway.example.com", "gateway")
    large = settings.profiles["large"].limits
    assert (large.memory_bytes, large.wall_seconds) == (4 << 30, 600)
