"""The commands that prepare a host: `doctor` and `image build`."""

import re
from pathlib import Path

import click
import pytest

from kernelgateway.cli.serving import doctor
from kernelgateway.sandbox import cgroups, image
from tests.cli.commands import documented
from tests.talks import engine

LIMITS = ["wall clock", "CPU time", "/outputs", "tasks", "memory"]


def verdicts(printed):
    return re.findall(r"(?m)^  (ok|FAIL) +(.+?)  ", click.unstyle(printed))


def test_doctor_reaches_each_limit_and_says_how_to_mend_the_other_backend(shell):
    (command,) = documented("doctor")
    printed = shell(*command).stdout
    works = [("ok", name) for name in ("sandbox", "isolation", *LIMITS)]
    assert verdicts(printed) == [*works, ("FAIL", "sandbox")]
    assert "No Docker engine answers. Start one, or set DOCKER_HOST." in printed
    assert "would take the local backend, which works." in printed
    assert not shell.data_dir.exists()


def test_doctor_fails_on_a_limit_that_does_not_hold_and_advises_on_cgroups(shell, monkeypatch):
    monkeypatch.setattr(cgroups, "find_parents", lambda: None)
    monkeypatch.setattr(doctor, "_PROBES", [p for p in doctor._PROBES if p.name == "/outputs"])
    monkeypatch.setattr(doctor, "_LIMITS", {"default": {}})
    printed = shell("doctor", "--backend", "local", code=1).stdout
    assert verdicts(printed)[2:] == [("FAIL", "/outputs")]
    assert "Delegate=yes" in printed


def test_doctor_fails_when_the_chosen_backend_cannot_start(shell):
    assert "which does not work" in shell("doctor", "--backend", "docker", code=1).stdout


@pytest.mark.slow
def test_doctor_reaches_each_limit_in_docker(docker_shell):
    printed = docker_shell("doctor").stdout
    assert verdicts(printed) == [("ok", name) for name in ("sandbox", "isolation", *LIMITS)] * 2
    assert "would take the docker backend, which works." in printed


def test_image_build_prints_the_folder_where_no_engine_answers(shell):
    done = shell(*documented("image build")[0])
    assert image.read_manifest(Path(done.stdout.strip())).digest in done.stderr


def test_image_build_prints_the_name_in_an_engine_that_answers(docker_shell):
    done = docker_shell(*documented("image build")[0])
    with engine() as client:
        assert client.images.get(done.stdout.strip()).id in done.stderr


@pytest.mark.slow
def test_an_operators_image_is_built_into_docker_and_a_profile_uses_it(docker_shell):
    shell = docker_shell
    shell.environment["KERNELGATEWAY_CACHE_DIR"] = str(shell.folder / "cache")
    shell.write("requirements.txt", "tabulate==0.9.0\n")
    shell.write("gateway.toml", "profiles.default.requirements = 'requirements.txt'")
    shell.write("script.py", "import tabulate; print(tabulate.__version__)")
    built = shell(*documented("image build")[1])
    try:
        assert "Installing the wheels" in built.stderr
        ran = shell("run", "script.py", "--config", "gateway.toml")
        assert ran.stdout == "0.9.0\n"
        assert "Installing the wheels" not in ran.stderr
    finally:
        with engine() as client:
            of_this_cache = built.stdout.strip().partition("top-")[0]
            for found in client.images.list(f"{of_this_cache}*"):
                client.images.remove(found.tags[0])
