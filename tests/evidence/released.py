"""The fixtures of a released format."""

from pathlib import Path

from kernelgateway.evidence.verify import verify


class Released:
    def __init__(self, name):
        self.folder = Path(__file__).parent / name
        self.key = next((self.folder / "data" / "public-keys").iterdir()).read_bytes()
        # The secret of the folder's one token. It opens nothing but a copy of that folder.
        self.token = (self.folder / "token.txt").read_text().strip()

    def kept(self, name):
        return (self.folder / f"{name}.ipynb").read_bytes()

    def route(self, name):
        return f"/v1/conversations/{verify(self.kept(name), keys=[self.key]).conversation}"
