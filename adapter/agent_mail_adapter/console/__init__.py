"""What every command shares: reading a command line, and showing a receipt."""
