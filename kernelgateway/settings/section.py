"""The base of every table in the settings file."""

from pydantic import BaseModel, ConfigDict


class Section(BaseModel):
    # The docstring under a field is its line in docs/reference/settings.md.
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)
