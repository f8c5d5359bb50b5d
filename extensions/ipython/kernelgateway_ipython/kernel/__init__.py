"""ipykernel's kernel and shell, as they run in a sandbox."""
