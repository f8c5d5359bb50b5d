"""`kernelgateway backup`."""

from pathlib import Path

import click

from kernelgateway.cli import FAILED, options
from kernelgateway.cli.terminal import one_line, say
from kernelgateway.errors import Invalid
from kernelgateway.record.folder.backup import backup
from kernelgateway.settings import load_settings
from kernelgateway.wording.markdown import count


@click.command("backup")
@click.argument("target", type=options.FOLDER)
@options.data_dir
@options.config
def command(target: Path, data_dir: Path | None, config: Path | None) -> None:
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
    say(one_line(f"Copied {held} to {target}."))
    if (target / "signing-key.pem").exists():
        say("The copy holds the private signing key.")
    else:
        say("The signing key is not in the data folder: back it up apart.")
    for problem in copied.problems:
        say(one_line(problem), color="red")
    if copied.problems:
        say("The data folder is not sound. The copy has what its database knows.", color="red")
        raise SystemExit(FAILED)
