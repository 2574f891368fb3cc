"""The rules, one module for each subject, and the table that names them."""
