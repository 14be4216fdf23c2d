"""The operating system: files, commands, accounts, packages and downloads."""
