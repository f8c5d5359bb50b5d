"""The Jupyter kernel protocol, as a front end on conversations. A kernel has the same id."""
