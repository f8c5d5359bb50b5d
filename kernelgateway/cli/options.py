"""Options that several commands share. They give `load_settings` its file and its flags."""

from pathlib import Path

import click

from kernelgateway.errors import Invalid
from kernelgateway.settings import Profile, Settings

EXISTING_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
FOLDER = click.Path(file_okay=False, path_type=Path)

config = click.option("--config", type=EXISTING_FILE, help="A TOML file of settings.")
data_dir = click.option(
    "--data-dir",
    type=FOLDER,
    metavar="DIR",
    help="The folder of the record and the tokens.  [default: the user's data folder]",
)
approved_images = click.option(
    "--image",
    "images",
    metavar="DIGEST",
    multiple=True,
    help="The digest of an approved sandbox image. Repeatable: every sandbox must have run one.",
)
backend = click.option(
    "--backend",
    type=click.Choice(["auto", "local", "gvisor", "docker", "kubernetes"]),
    help="What isolates the code.  [default: auto, which is docker if an engine answers]",
)
profile = click.option(
    "--profile", metavar="NAME", help="A profile of the settings.  [default: default]"
)
inputs = click.option(
    "--input",
    "inputs",
    type=click.Path(exists=True, path_type=Path),
    multiple=True,
    help="A file or a folder for /inputs, under its own name. Repeatable.",
)
url = click.option(
    "--url",
    envvar="KERNELGATEWAY_URL",
    show_envvar=True,
    metavar="URL",
    help="A running gateway. Its token comes from KERNELGATEWAY_TOKEN.",
)
as_json = click.option("--json", "as_json", is_flag=True, help="Print JSON instead of text.")


def chosen_profile(settings: Settings, name: str | None) -> Profile:
    """What --profile names."""
    try:
        return settings.profiles["default" if name is None else name]
    except KeyError:
        message = f"There is no profile {name!r}. The profiles are: {', '.join(settings.profiles)}."
        raise Invalid("unknown_profile", message) from None
