"""Commands that run code in a sandbox."""
