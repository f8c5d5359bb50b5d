"""Live sandboxes: starting them, keeping some warm, and the cap on their number."""
