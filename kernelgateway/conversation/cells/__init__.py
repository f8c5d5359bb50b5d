"""The path of a cell, from its request to its result."""
