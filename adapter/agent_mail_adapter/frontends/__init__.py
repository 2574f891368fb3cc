"""Front ends parse and render. They decide nothing."""
