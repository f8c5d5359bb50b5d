"""`kernelgateway verify`."""

from collections.abc import Sequence
from pathlib import Path

import click

from kernelgateway.cli import FAILED, options
from kernelgateway.cli.terminal import one_line, say
from kernelgateway.errors import Invalid
from kernelgateway.evidence.bundle import is_bundle, open_bundle
from kernelgateway.evidence.keys import raw_public_key
from kernelgateway.evidence.recorded_files import EXPORTED, described, files_of
from kernelgateway.evidence.verify import VerificationError, Verified, read_notebook, verify
from kernelgateway.wording.markdown import count


@click.command("verify")
@click.argument("notebook", type=options.EXISTING_FILE)
@click.option(
    "--key",
    "keys",
    type=options.EXISTING_FILE,
    multiple=True,
    help="A public key that you trust, in PEM form. Repeatable: one of them must have signed.",
)
@click.option(
    "--file",
    "files",
    type=options.EXISTING_FILE,
    multiple=True,
    help="A file that must be a recorded artifact or input. Repeatable.",
)
@options.approved_images
def command(
    notebook: Path, keys: tuple[Path, ...], files: tuple[Path, ...], images: tuple[str, ...]
) -> None:
    """Check, offline, that NOTEBOOK is as it was signed. It may also be a bundle.

    Exits with 0 only when it holds, and otherwise names the first thing that is wrong.
    """
    trusted = [public_key(path) for path in keys]
    try:
        if notebook.is_file() and is_bundle(notebook):
            verified, lines = _verify_bundle(notebook, trusted, files)
        else:
            verified = verify(read_notebook(notebook), keys=trusted, files=files)
            lines = verified.lines()
    except (VerificationError, Invalid) as error:
        say(f"Not verified. {one_line(error)}", color="red")
        raise SystemExit(FAILED) from None
    for line in lines:
        say(one_line(line))
    if images and (others := verified.unapproved_images(images)):
        say(one_line(f"Not approved. A sandbox ran the image {', '.join(others)}."), color="red")
        raise SystemExit(FAILED)
    if images:
        say("Every sandbox ran an approved image." if verified.images else "No sandbox ran.")


def public_key(path: Path) -> bytes:
    pem = path.read_bytes()
    try:
        raw_public_key(pem)
    except ValueError:
        raise Invalid(
            "bad_key",
            f"{path} is not an Ed25519 public key in PEM form. A gateway gives its key at "
            "/v1/signing-key, and keeps it under public-keys/ in its data folder.",
        ) from None
    return pem


def _verify_bundle(
    path: Path, keys: Sequence[bytes], files: Sequence[Path]
) -> tuple[Verified, list[str]]:
    with open_bundle(path) as bundle:
        verified = verify(bundle.notebook, keys=keys, files=files)
        expected, withheld = _stored_files(verified)
        for sha256, what in expected.items():
            if sha256 not in bundle.hashes and sha256 not in withheld:
                raise VerificationError(f"The bundle lacks {what} (SHA-256 {sha256}).")
        for sha256 in sorted(bundle.hashes - expected.keys()):
            raise VerificationError(f"files/{sha256} was added to the bundle.")
        bundle.check()
    held = (
        f"The bundle holds {count(len(bundle.hashes), 'recorded file')}, none changed or missing."
    )
    if absent := len(withheld - bundle.hashes):
        held += f" It leaves out {count(absent, 'file')} that the gateway withheld."
    return verified, [*verified.lines(), held]


def _stored_files(verified: Verified) -> tuple[dict[str, str], set[str]]:
    """The record's files by hash, and the hashes that an export may have withheld."""
    stored, withheld = {}, set()
    for file in (file for entry in verified.entries for file in files_of(entry.event)):
        if file.kind in EXPORTED:
            stored[file.sha256] = described(file.kind, file.name)
        if file.withheld:
            withheld.add(file.sha256)
    return stored, withheld
