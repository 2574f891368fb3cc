"""`ama-admin setup`: one command that protects the agents of every coding client."""
