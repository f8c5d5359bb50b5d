"""The IPython kernel that runs in a sandbox. It imports nothing of the gateway."""
