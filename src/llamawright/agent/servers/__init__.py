"""Starting, stopping and recovering servers."""
