"""Commands that read a signed record."""
