"""What this host keeps in its state folder. `schema.sql` has the tables."""
