"""`kernelgateway verify`."""

from pathlib import Path

import click

from kernelgateway.cli import FAILED, options
from kernelgateway.cli.evidence import trust
from kernelgateway.cli.terminal import one_line, say


@click.command("verify")
@click.argument("notebook", type=options.EXISTING_FILE)
@options.keys
@trust.consistency_only
@click.option(
    "--file",
    "files",
    type=options.EXISTING_FILE,
    multiple=True,
    help="A file that must be a recorded artifact or input. Repeatable.",
)
@options.approved_images
@options.data_dir
@options.config
def command(
    notebook: Path,
    keys: tuple[Path, ...],
    consistency_only: bool,
    files: tuple[Path, ...],
    images: tuple[str, ...],
    data_dir: Path | None,
    config: Path | None,
) -> None:
    """Check, offline, that NOTEBOOK is as a trusted key signed it. It may also be a bundle.

    Without --key, the keys of your data folder are trusted.
    Exits with 0 only when it holds, and otherwise names the first thing that is wrong.
    """
    verified, about_bundle = trust.verified(
        notebook, keys, files, consistency_only, data_dir, config
    )
    for line in (*verified.lines(), *about_bundle):
        say(one_line(line))
    if images and (others := verified.unapproved_images(images)):
        say(one_line(f"Not approved. A sandbox ran the image {', '.join(others)}."), color="red")
        raise SystemExit(FAILED)
    if images:
        say("Every sandbox ran an approved image." if verified.images else "No sandbox ran.")
