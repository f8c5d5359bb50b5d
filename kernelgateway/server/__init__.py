"""The HTTP front end. It checks who asks, and leaves the rest to `conversation`."""
