"""When a rebuild is due, and when it may begin."""
