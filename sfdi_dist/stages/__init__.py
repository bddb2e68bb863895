"""What the commands do. The only code that knows Ray."""
