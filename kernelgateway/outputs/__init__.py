"""The output policy: only small, inert text and pictures leave a sandbox. No I/O here."""
