"""`kernelgateway image`."""

from contextlib import closing
from pathlib import Path

import click

from kernelgateway.cli import options
from kernelgateway.cli.terminal import progress, say, say_line
from kernelgateway.errors import Invalid
from kernelgateway.sandbox.choice import backend_name
from kernelgateway.sandbox.docker import connect
from kernelgateway.sandbox.docker_image import ensure_docker_image
from kernelgateway.sandbox.image import Recipe, ensure_image, read_manifest
from kernelgateway.settings import load_settings


@click.group("image")
def command() -> None:
    """Build the sandbox image."""


@command.command()
@click.option(
    "--requirements",
    "-r",
    type=options.EXISTING_FILE,
    help="Your own packages, instead of the profile's or the default ones.",
)
@options.backend
@options.profile
@options.config
def build(
    requirements: Path | None, backend: str | None, profile: str | None, config: Path | None
) -> None:
    """Build the image now, instead of on first use, and print where it is.

    For the local and gvisor backends that is a folder. For the others it is a name in the Docker
    engine.
    """
    settings = load_settings(config, {"backend": backend})
    chosen = options.chosen_profile(settings, profile)
    if chosen.image and not requirements:
        message = f"The profile uses the ready image {chosen.image}, so there is nothing to build."
        raise Invalid("image_is_given", message)
    recipe = Recipe(requirements or chosen.requirements, chosen.extra_packages, chosen.allow_shell)

    is_for_an_engine = backend_name(settings) not in ("local", "gvisor")
    with progress() as step:
        if is_for_an_engine:
            with closing(connect()) as engine:
                place = ensure_docker_image(engine, recipe, step)
                summary = f"The image is in the Docker engine, as {engine.images.get(place).id}."
        else:
            rootfs = ensure_image(recipe, step)
            image, place = read_manifest(rootfs), str(rootfs)
            summary = (
                f"The image for the local backend has Python {image.python}, "
                f"{len(image.packages)} packages and the digest {image.digest}."
            )
    say(summary, err=True)
    if requirements:
        say(f"To use it, set a profile's `requirements` to {requirements.resolve()}.", err=True)
    say_line(place)
