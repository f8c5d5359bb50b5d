"""How `verify` and `trace` open a notebook: only one that holds, and that a trusted key signed."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import click

from kernelgateway.cli import FAILED
from kernelgateway.cli.terminal import one_line, say
from kernelgateway.errors import Invalid
from kernelgateway.evidence.verify import VerificationError, Verified
from kernelgateway.evidence.verify_file import (
    check_is_complete,
    is_own_key,
    open_verified,
    read_public_key,
)
from kernelgateway.settings import load_settings

consistency_only = click.option(
    "--consistency-only",
    is_flag=True,
    help="Accept any key. Anyone could have made such a notebook.",
)


def verified(
    notebook: Path,
    keys: Sequence[Path],
    files: Sequence[Path],
    accepts_any_key: bool,
    data_dir: Path | None,
    config: Path | None,
) -> tuple[Verified, list[str]]:
    """Also gives a sentence on a bundle's files. Exits if the notebook does not hold."""
    trusted = [read_public_key(path) for path in keys]
    try:
        with open_verified(notebook, trusted, files) as (found, bundle):
            about_bundle = [check_is_complete(bundle, found)] if bundle else []
    except (VerificationError, Invalid) as error:
        say(f"Not verified. {one_line(error)}", color="red")
        raise SystemExit(FAILED) from None
    if not found.trusted:
        settings = load_settings(config, {"data_dir": data_dir})
        found = replace(found, trusted=is_own_key(found.key_fingerprint, settings))
    if not (found.trusted or accepts_any_key):
        say(
            f"Not verified. It is signed by the key {found.key_fingerprint}, which is not your "
            "data folder's, so anyone could have made it. Give the gateway's --key or --data-dir, "
            "or accept any key with --consistency-only.",
            color="red",
        )
        raise SystemExit(FAILED)
    return found, about_bundle
