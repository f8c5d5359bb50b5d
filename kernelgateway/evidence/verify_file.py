"""Verifies a file that is a notebook or a bundle, and says whose keys the user trusts."""

import contextlib
from collections.abc import Iterator, Sequence
from pathlib import Path

from kernelgateway.errors import Invalid
from kernelgateway.evidence.bundle import Bundle, is_bundle, open_bundle
from kernelgateway.evidence.keys import Keys, PublicKeys, raw_public_key
from kernelgateway.evidence.recorded_files import EXPORTED, described, files_of
from kernelgateway.evidence.verify import VerificationError, Verified, read_notebook, verify
from kernelgateway.settings import Settings
from kernelgateway.wording.markdown import count


def read_public_key(path: Path) -> bytes:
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


def is_own_key(fingerprint: str, settings: Settings) -> bool:
    """Whether a gateway with these settings signs with this key, or has signed with it."""
    own = PublicKeys(settings.data_dir).fingerprints
    if settings.replicas and settings.signing_key:
        own |= Keys.shared(settings.signing_key, settings.replicas.public_keys).fingerprints
    return fingerprint in own


@contextlib.contextmanager
def open_verified(
    path: Path, keys: Sequence[bytes], files: Sequence[Path] = ()
) -> Iterator[tuple[Verified, Bundle | None]]:
    """Takes `keys` and `files` as `verify` does. Each file of a bundle has the hash of its name."""
    # A pipe can be read only once, so it is taken for a notebook.
    if not (path.is_file() and is_bundle(path)):
        yield verify(read_notebook(path), keys=keys, files=files), None
        return
    with open_bundle(path) as bundle:
        verified = verify(bundle.notebook, keys=keys, files=files)
        del bundle.notebook  # the bundle may stay open for long
        bundle.check()
        yield verified, bundle


def check_is_complete(bundle: Bundle, verified: Verified) -> str:
    """Raises unless the bundle has the record's files and no other. Gives a sentence on them."""
    recorded = [file for entry in verified.entries for file in files_of(entry.event)]
    expected = {file.sha256: file for file in recorded if file.kind in EXPORTED}
    withheld = {file.sha256 for file in recorded if file.withheld}
    for sha256, file in expected.items():
        if sha256 not in bundle.hashes and sha256 not in withheld:
            what = described(file.kind, file.name)
            raise VerificationError(f"The bundle lacks {what} (SHA-256 {sha256}).")
    if added := bundle.hashes - expected.keys():
        raise VerificationError(f"files/{min(added)} was added to the bundle.")
    held = count(len(bundle.hashes), "recorded file")
    sentence = f"The bundle holds {held}, none changed or missing."
    if absent := len(withheld - bundle.hashes):
        sentence += f" It leaves out {count(absent, 'file')} that the gateway withheld."
    return sentence
