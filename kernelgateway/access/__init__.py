"""Who may call the gateway: tokens and their roles."""
