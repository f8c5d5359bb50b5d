"""Pid 1 of every sandbox. It imports nothing of the gateway."""
