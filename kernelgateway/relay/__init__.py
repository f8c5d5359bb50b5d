"""The gateway's end of the link. Everything that a sandbox sends is taken as hostile."""
