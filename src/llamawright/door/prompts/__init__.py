"""Saved prompts: a long prompt is read once, and later restored from a file.

`prefixes` says how much two requests have in common, `files` keeps what was saved, and `slots`
follows what one server holds. `cache` decides when to save and restore, and `saving` is what the
rest of the door calls.
"""
