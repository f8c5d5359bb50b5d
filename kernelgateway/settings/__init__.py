"""Settings: one TOML file, the environment and flags, with named profiles."""

from kernelgateway.settings.gateway import Settings
from kernelgateway.settings.loading import load_settings
from kernelgateway.settings.profile import Limits, Profile

__all__ = ["Limits", "Profile", "Settings", "load_settings"]
