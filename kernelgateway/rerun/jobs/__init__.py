"""Jobs: the cells that one file needs, as a script that can run again on new data."""
