"""The host's folders that a `local` or `gvisor` sandbox sees: its image, and its inputs."""

import shutil
from pathlib import Path

from kernelgateway.errors import Unavailable
from kernelgateway.sandbox.image import Progress, Recipe, ensure_image
from kernelgateway.settings import Profile
from kernelgateway_image.top import MANIFEST
from kernelgateway_runtime.files import stamp


class ImageFolder:
    def __init__(self, path: Path) -> None:
        self.path = path.resolve()
        self._manifest = self.path / MANIFEST
        self.stamp = stamp(self._manifest)

    @classmethod
    def ensure(cls, profile: Profile, progress: Progress | None) -> "ImageFolder":
        """The profile's image, built if need be. Blocks."""
        if profile.image is None:
            return cls(ensure_image(Recipe.of(profile), progress))
        if not Path(profile.image, ".host").is_dir():
            message = f"Without a container engine, image must be a built folder: {profile.image}"
            raise Unavailable("image_unavailable", message)
        return cls(Path(profile.image))

    @property
    def deleted(self) -> bool:
        """True even if it was built again since, because sandboxes have the old folder mounted."""
        return stamp(self._manifest) != self.stamp


def copy_input(source: Path, inputs: Path, name: str) -> None:
    """A copy, because a shared inode would let two sandboxes talk through its locks. Blocks."""
    staged = inputs.with_suffix(".part")
    try:
        shutil.copyfile(source, staged)
        staged.chmod(0o644)  # `shutil.copy` keeps the mode. The mount makes inputs read-only.
        for folder in reversed(Path(name).parents):
            (inputs / folder).mkdir(exist_ok=True)
            (inputs / folder).chmod(0o755)  # whatever the umask is
        staged.replace(inputs / name)
    except OSError as error:
        staged.unlink(missing_ok=True)
        message = f"The input could not be placed: {error.strerror}"
        raise Unavailable("input_unavailable", message) from error
