"""The store of every conversation's events, behind `Record`."""
