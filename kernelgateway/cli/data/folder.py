"""`check`, `backup` and `move`: the commands that take a data folder as a whole."""

from pathlib import Path

import click

from kernelgateway.cli import options
from kernelgateway.cli.terminal import fail, say, say_line
from kernelgateway.errors import Invalid
from kernelgateway.files import data_folder
from kernelgateway.record.checks import Findings
from kernelgateway.record.folder.backup import backup
from kernelgateway.record.folder.check_folder import check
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
def check_command(set_aside: bool, data_dir: Path | None, config: Path | None) -> None:
    """Check the chains, signatures and files of a data folder, also while a gateway uses it.

    With [replicas] in the settings and no --data-dir, it checks the stores. Exits with 0 only when
    all is sound, and otherwise names each problem.
    """
    settings = load_settings(config, {"data_dir": data_dir})
    if settings.replicas and settings.signing_key and not data_dir:
        from kernelgateway.record.shared.check_stores import check_stores

        if set_aside:
            raise click.UsageError("--set-aside is for a data folder. Name it with --data-dir.")
        _conclude(_report("The stores", check_stores(settings.signing_key, settings.replicas)))
        return
    problems = 0
    for folder in data_folder.with_embedded(settings.data_dir):
        if set_aside and (lost := accept_losses(folder)):
            place = folder / data_folder.SET_ASIDE
            say_line(f"Accepted: {' '.join(lost)} What it did not know is in {place}.")
        problems += _report(str(folder), check(folder))
    has_key = settings.signing_key or (settings.data_dir / "signing-key.pem").exists()
    if (settings.data_dir / "public-keys").exists() and not has_key:
        advice = "Unless `signing_key` names one, a start makes another."
        say(f"The folder has no signing key. {advice}", color="yellow")
    _conclude(problems)


@click.command("backup")
@click.argument("target", type=options.FOLDER)
@options.data_dir
@options.config
def backup_command(target: Path, data_dir: Path | None, config: Path | None) -> None:
    """Copy a data folder to the new folder TARGET, also while a gateway uses it.

    The copy is of one moment, and is a data folder itself.
    """
    settings = load_settings(config, {"data_dir": data_dir})
    if settings.replicas and not data_dir:
        raise Invalid(
            "no_data_folder",
            "With [replicas], the record is in PostgreSQL and the files are in S3. Back up the "
            "database with pg_dump or its write-ahead log, and the bucket with its versioning or "
            "replication. To copy a data folder all the same, name it with --data-dir.",
        )
    copied = backup(settings.data_dir, target)
    held = f"{count(copied.conversations, 'conversation')} and {count(copied.files, 'stored file')}"
    say_line(f"Copied {held} to {target}.")
    if (target / "signing-key.pem").exists():
        say("The copy holds the private signing key.")
    else:
        say("The signing key is not in the data folder: back it up apart.")
    for problem in copied.problems:
        say_line(problem, "red")
    if copied.problems:
        fail("The data folder is not sound. The copy has what its database knows.")


@click.command("move")
@click.argument("folder", type=options.FOLDER)
@options.config
def move_command(folder: Path, config: Path | None) -> None:
    """Copy the data folder FOLDER into the stores that [replicas] names, and check them.

    Stop its gateway first. The folder stays as it is. After an interruption, run this again.
    """
    from kernelgateway.record.shared.check_stores import check_stores
    from kernelgateway.record.shared.move import move

    settings = load_settings(config)
    if not (settings.replicas and settings.signing_key):
        raise Invalid("no_stores", "The settings have no [replicas], which names the stores.")
    for moved in move(folder, settings.signing_key, settings.replicas):
        held = (
            f"{count(moved.conversations, 'conversation')}, {count(moved.files, 'stored file')} "
            f"and {count(moved.tokens, 'token')}"
        )
        did = "An earlier run moved" if moved.earlier else "Moved"
        say_line(f"{did} {held} from {moved.folder}.")
    _conclude(_report("The stores", check_stores(settings.signing_key, settings.replicas)))


def _report(place: str, found: Findings) -> int:
    """Gives the number of problems."""
    checked = (
        f"{count(found.conversations, 'conversation')} with {count(found.events, 'event')}, "
        f"and {count(found.files, 'stored file')}"
    )
    say_line(f"{place}: {checked}.")
    for remark in found.remarks:
        say_line(remark, "yellow")
    for problem in found.problems:
        say_line(problem, "red")
    return len(found.problems)


def _conclude(problems: int) -> None:
    if problems:
        fail(f"Not sound: {count(problems, 'problem')}.")
    say("Sound.", color="green")
