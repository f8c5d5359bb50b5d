"""Backends: each starts the supervisor in isolation, and does nothing else."""
