"""Loads libraries before any cell runs, and hides each module until a cell imports it."""
