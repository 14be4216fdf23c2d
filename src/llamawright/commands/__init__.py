"""What each task does: it checks its flags, calls the steps and shows the result."""
