"""From a list of sources to verified GGUF files that the server can read."""
