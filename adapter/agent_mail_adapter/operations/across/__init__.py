"""Beyond one repository: contacts, products and build slots."""
