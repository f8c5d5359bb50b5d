"""A conversation's sandbox, kept equal to its record."""
