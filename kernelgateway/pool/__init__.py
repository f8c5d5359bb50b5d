"""Live sandboxes: starting them, keeping some warm, and each tenant's share and quotas."""
