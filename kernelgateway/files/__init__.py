"""Files on their way in and out: names, types, scanning and storage."""
