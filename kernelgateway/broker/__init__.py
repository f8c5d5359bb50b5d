"""The only ways out of a sandbox: allowed URLs and declared tools, called by the gateway."""
