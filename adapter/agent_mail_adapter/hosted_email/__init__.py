"""Real email through the hosted agentmail.to service."""
