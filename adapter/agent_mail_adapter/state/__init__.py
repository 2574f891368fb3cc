"""What the adapter keeps on this host: bindings, the journal and the write queue."""
