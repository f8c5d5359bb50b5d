"""A profile's databases. `source` is the gateway's side, and `worker` the process of one query."""
