"""A function per stage. It takes a `Job`, and returns a hash of what it made."""
