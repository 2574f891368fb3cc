"""`ama audit report`: the journal as a timeline in one HTML file."""
