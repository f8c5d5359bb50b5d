"""`kernelgateway verify`."""

from dataclasses import replace
from pathlib import Path

import click

from kernelgateway.cli import FAILED, options
from kernelgateway.cli.terminal import one_line, say
from kernelgateway.errors import Invalid
from kernelgateway.evidence.verify import VerificationError
from kernelgateway.evidence.verify_file import (
    check_is_complete,
    is_own_key,
    open_verified,
    read_public_key,
)
from kernelgateway.settings import load_settings


@click.command("verify")
@click.argument("notebook", type=options.EXISTING_FILE)
@options.keys
@click.option(
    "--consistency-only",
    is_flag=True,
    help="Accept any key. Anyone could have made such a notebook.",
)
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
    trusted = [read_public_key(path) for path in keys]
    try:
        with open_verified(notebook, trusted, files) as (verified, bundle):
            about_bundle = [check_is_complete(bundle, verified)] if bundle else []
    except (VerificationError, Invalid) as error:
        say(f"Not verified. {one_line(error)}", color="red")
        raise SystemExit(FAILED) from None
    if not verified.trusted:
        settings = load_settings(config, {"data_dir": data_dir})
        verified = replace(verified, trusted=is_own_key(verified.key_fingerprint, settings))
    if not (verified.trusted or consistency_only):
        say(
            f"Not verified. It is signed by the key {verified.key_fingerprint}, which is not your "
            "data folder's, so anyone could have made it. Give the gateway's --key or --data-dir, "
            "or accept any key with --consistency-only.",
            color="red",
        )
        raise SystemExit(FAILED)
    for line in (*verified.lines(), *about_bundle):
        say(one_line(line))
    if images and (others := verified.unapproved_images(images)):
        say(one_line(f"Not approved. A sandbox ran the image {', '.join(others)}."), color="red")
        raise SystemExit(FAILED)
    if images:
        say("Every sandbox ran an approved image." if verified.images else "No sandbox ran.")
