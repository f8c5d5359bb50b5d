"""The words that several layers share: for statuses, packages, sizes and the tool's description."""
