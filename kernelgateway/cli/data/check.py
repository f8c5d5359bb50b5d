"""`kernelgateway check`."""

from pathlib import Path

import click

from kernelgateway.cli import FAILED, options
from kernelgateway.cli.terminal import one_line, say
from kernelgateway.files import data_folder
from kernelgateway.record.folder.check_folder import Findings, check
from kernelgateway.record.folder.inventory import accept_losses
from kernelgateway.settings import load_settings
from kernelgateway.wording.markdown import count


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

    With [replicas] in the settings and no --data-dir, it checks the stores. Exits with 0 only when
    all is sound, and otherwise names each problem.
    """
    settings = load_settings(config, {"data_dir": data_dir})
    if settings.replicas and settings.signing_key and not data_dir:
        from kernelgateway.record.shared.check_stores import check_stores

        if set_aside:
            raise click.UsageError("--set-aside is for a data folder. Name it with --data-dir.")
        conclude(report("The stores", check_stores(settings.signing_key, settings.replicas)))
        return
    problems = 0
    for folder in data_folder.with_embedded(settings.data_dir):
        if set_aside and (lost := accept_losses(folder)):
            place = folder / data_folder.SET_ASIDE
            say(one_line(f"Accepted: {' '.join(lost)} What it did not know is in {place}."))
        problems += report(str(folder), check(folder))
    if not settings.signing_key and (warning := _missing_key(settings.data_dir)):
        say(warning, color="yellow")
    conclude(problems)


def report(place: str, found: Findings) -> int:
    """Gives the number of problems."""
    checked = (
        f"{count(found.conversations, 'conversation')} with {count(found.events, 'event')}, "
        f"and {count(found.files, 'stored file')}"
    )
    say(one_line(f"{place}: {checked}."))
    for remark in found.remarks:
        say(one_line(remark), color="yellow")
    for problem in found.problems:
        say(one_line(problem), color="red")
    return len(found.problems)


def conclude(problems: int) -> None:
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
