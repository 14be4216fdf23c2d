"""What a shell script would run, worked out from tree-sitter's parse of it. None of it is run."""
