"""An output folder: its record, its lock, what is out of date, and a sample's files."""
