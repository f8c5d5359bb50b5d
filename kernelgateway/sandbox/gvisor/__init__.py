"""The `gvisor` backend: each sandbox has a gVisor kernel of its own, restored from a snapshot."""
