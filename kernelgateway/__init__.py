"""A sandboxed notebook back end for AI agents."""

__version__ = "0.1.0"
