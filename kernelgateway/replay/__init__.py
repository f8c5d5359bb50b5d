"""A record as steps that can run again, and how a second run compares with the first."""
