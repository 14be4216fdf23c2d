"""When the host rebuilds itself, and whom it tells."""
