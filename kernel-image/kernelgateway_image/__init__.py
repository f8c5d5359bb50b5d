"""Assembles the root filesystem that sandboxes run in."""
