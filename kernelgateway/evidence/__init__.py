"""What proves a record without its store: the chain, the notebook, bundles and lineage."""
