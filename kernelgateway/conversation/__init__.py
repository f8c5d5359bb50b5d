"""Conversations: the one path that every cell takes, whichever front end it came from."""
