"""The `kubernetes` backend: a pod for each sandbox."""
