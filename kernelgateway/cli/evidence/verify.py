"""`verify` and `trace`. Both open only a notebook that holds, and that a trusted key signed."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from kernelgateway.cli import FAILED, options
from kernelgateway.cli.terminal import fail, one_line, say, say_line
from kernelgateway.errors import Invalid
from kernelgateway.evidence.verify import VerificationError, Verified
from kernelgateway.evidence.verify_file import (
    check_is_complete,
    is_own_key,
    open_verified,
    read_public_key,
)
from kernelgateway.settings import load_settings
from kernelgateway.wording.figures import is_founded

_consistency_only = click.option(
    "--consistency-only",
    is_flag=True,
    help="Accept any key. Anyone could have made such a notebook.",
)


@click.command()
@click.argument("notebook", type=options.EXISTING_FILE)
@options.keys
@_consistency_only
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
def verify(images: tuple[str, ...], **opening: Any) -> None:
    """Check, offline, that NOTEBOOK is as a trusted key signed it. It may also be a bundle.

    Without --key, the keys of your data folder are trusted.
    Exits with 0 only when it holds, and otherwise names the first thing that is wrong.
    """
    verified, about_bundle = _verified(**opening)
    for line in (*verified.lines(), *about_bundle):
        say_line(line)
    if images and (others := verified.unapproved_images(images)):
        fail(f"Not approved. A sandbox ran the image {', '.join(others)}.")
    if images:
        say("Every sandbox ran an approved image." if verified.images else "No sandbox ran.")


# A negative figure looks like an option.
@click.command(context_settings={"ignore_unknown_options": True})
@click.argument("notebook", type=options.EXISTING_FILE)
@click.argument("figure")
@options.keys
@_consistency_only
@options.data_dir
@options.config
def trace(figure: str, **opening: Any) -> None:
    """Show, offline, the cells, the changes to rows and the inputs behind FIGURE.

    NOTEBOOK, which may be a bundle, is first verified as by `verify`.
    Exits with 0 only if a cell computed the figure, or the user gave it.
    """
    from kernelgateway.evidence.figures.trace import one_figure, trace

    one_figure(figure)
    verified, _ = _verified(**opening)
    found = trace(figure, (entry.event.model_dump() for entry in verified.entries))
    for line in found.lines():
        say(("  " if line.startswith(" ") else "") + one_line(line.lstrip()))
    if not is_founded(found.verdict):
        raise SystemExit(FAILED)


def _verified(
    notebook: Path,
    keys: Sequence[Path],
    consistency_only: bool,
    data_dir: Path | None,
    config: Path | None,
    files: Sequence[Path] = (),
) -> tuple[Verified, list[str]]:
    """Also gives a sentence on a bundle's files. Exits if the notebook does not hold."""
    trusted = [read_public_key(path) for path in keys]
    try:
        with open_verified(notebook, trusted, files) as (found, bundle):
            about_bundle = [check_is_complete(bundle, found)] if bundle else []
    except (VerificationError, Invalid) as error:
        fail(f"Not verified. {error}")
    if not found.trusted:
        settings = load_settings(config, {"data_dir": data_dir})
        found = replace(found, trusted=is_own_key(found.key_fingerprint, settings))
    if not (found.trusted or consistency_only):
        fail(
            f"Not verified. It is signed by the key {found.key_fingerprint}, which is not your "
            "data folder's, so anyone could have made it. Give the gateway's --key or --data-dir, "
            "or accept any key with --consistency-only."
        )
    return found, about_bundle
