"""A real Agent Mail server on a throwaway root, for the demo and for tests."""
