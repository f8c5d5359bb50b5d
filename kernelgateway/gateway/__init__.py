"""A gateway without its front ends: its conversations, and their upkeep."""
