"""Commands that work on a data folder."""
