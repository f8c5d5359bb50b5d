"""What is checked before a cell runs. It is advice: the sandbox is the boundary."""
