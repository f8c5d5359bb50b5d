"""Commands that start a gateway, or prepare a host for one."""
