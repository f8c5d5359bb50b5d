"""The kernel's side of a rollback. The supervisor's side is its `rollback` module."""
