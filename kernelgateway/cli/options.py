"""Options that several commands share. They give `load_settings` its file and its flags."""

import functools
from pathlib import Path

import click
from click.core import ParameterSource

from kernelgateway.errors import Invalid
from kernelgateway.settings import Profile, Settings

EXISTING_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
FOLDER = click.Path(file_okay=False, path_type=Path)

# Kinds of option. Each use adds its own help.
folder = functools.partial(click.option, type=FOLDER, metavar="DIR")
inputs = functools.partial(click.option, "--input", "inputs", metavar="[NAME=]PATH", multiple=True)

config = click.option("--config", type=EXISTING_FILE, help="A TOML file of settings.")
data_dir = folder(
    "--data-dir", help="The folder of the record and the tokens.  [default: the user's data folder]"
)
approved_images = click.option(
    "--image",
    "images",
    metavar="DIGEST",
    multiple=True,
    help="The digest of an approved sandbox image. Repeatable: every sandbox must have run one.",
)
keys = click.option(
    "--key",
    "keys",
    type=EXISTING_FILE,
    multiple=True,
    help="A public key that you trust, in PEM form. Repeatable: one of them must have signed.",
)
accept_changes = click.option(
    "--accept-changes",
    is_flag=True,
    help="Go on even if an input or a query has other columns, types or formats than it had.",
)
backend = click.option(
    "--backend",
    type=click.Choice(["auto", "local", "gvisor", "docker", "kubernetes"]),
    help="What isolates the code.  [default: auto, which is docker if an engine answers]",
)
profile = click.option(
    "--profile", metavar="NAME", help="A profile of the settings.  [default: default]"
)
timeout = click.option(
    "--timeout", type=float, metavar="SECONDS", help="The wall-clock limit.  [default: 60]"
)
url = click.option(
    "--url",
    envvar="KERNELGATEWAY_URL",
    show_envvar=True,
    metavar="URL",
    help="A running gateway. Its token comes from KERNELGATEWAY_TOKEN.",
)
as_json = click.option("--json", "as_json", is_flag=True, help="Print JSON instead of text.")


def gateway_url(url: str | None, *local: object) -> str | None:
    """Options for a `local` data folder win over KERNELGATEWAY_URL, and cannot go with --url."""
    if not any(local):
        return url
    if click.get_current_context().get_parameter_source("url") is ParameterSource.COMMANDLINE:
        raise click.UsageError("--data-dir, --backend and --config cannot go with --url.")
    return None


def with_timeout(profile: Profile, timeout: float | None) -> Profile:
    """Whoever runs a command owns the settings, so here a timeout may also raise the limit."""
    if timeout is None:
        return profile
    if not 0 < timeout <= 1e6:
        raise Invalid("invalid_timeout", "--timeout is above 0 and at most 1000000 seconds.")
    changes = {"wall_seconds": timeout}
    if "cpu_seconds" not in profile.limits.model_fields_set:
        changes["cpu_seconds"] = max(timeout, profile.limits.cpu_seconds)
    return profile.model_copy(update={"limits": profile.limits.model_copy(update=changes)})


def chosen_profile(settings: Settings, name: str | None) -> Profile:
    """What --profile names."""
    try:
        return settings.profiles["default" if name is None else name]
    except KeyError:
        message = f"There is no profile {name!r}. The profiles are: {', '.join(settings.profiles)}."
        raise Invalid("unknown_profile", message) from None
