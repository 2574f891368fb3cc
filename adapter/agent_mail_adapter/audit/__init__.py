"""Reading the journal back: listing, verifying and the report."""
