"""`kernelgateway check`."""

from pathlib import Path

import click

from kernelgateway.audit import inventory
from kernelgateway.audit.check import check
from kernelgateway.audit.markdown import count
from kernelgateway.cli import FAILED, options
from kernelgateway.cli.terminal import one_line, say
from kernelgateway.settings import load_settings


@click.command("check")
@click.option(
    "--set-aside",
    is_flag=True,
    help="First accept what the database has lost, and move the files and notebooks that it does "
    "not know to set-aside/. The gateway must be stopped.",
)
@options.data_dir
@options.config
def command(set_aside: bool, data_dir: Path | None, config: Path | None) -> None:
    """Check the chains, signatures and files of a data folder, also while a gateway uses it.

    Exits with 0 only when the folder is sound, and otherwise names each problem.
    """
    settings = load_settings(config, {"data_dir": data_dir})
    folders, problems = inventory.data_folders(settings.data_dir), 0
    for folder in folders:
        if set_aside and (lost := inventory.accept_losses(folder)):
            place = folder / inventory.SET_ASIDE
            say(one_line(f"Accepted: {' '.join(lost)} What it did not know is in {place}."))
        found = check(folder)
        problems += len(found.problems)
        checked = (
            f"{count(found.conversations, 'conversation')} with {count(found.events, 'event')}, "
            f"and {count(found.files, 'stored file')}"
        )
        say(one_line(f"{folder}: {checked}."))
        for remark in found.remarks:
            say(one_line(remark), color="yellow")
        for problem in found.problems:
            say(one_line(problem), color="red")
    if not settings.signing_key and (warning := _missing_key(settings.data_dir)):
        say(warning, color="yellow")
    if problems:
        say(f"Not sound: {count(problems, 'problem')}.", color="red")
        raise SystemExit(FAILED)
    say("Sound.", color="green")


def _missing_key(folder: Path) -> str | None:
    if (folder / "public-keys").exists() and not (folder / "signing-key.pem").exists():
        return (
            "The folder has no signing key. Unless `signing_key` names one, a start makes another."
        )
    return None
