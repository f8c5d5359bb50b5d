"""The gateway's end of the link. All that comes up it is hostile."""
