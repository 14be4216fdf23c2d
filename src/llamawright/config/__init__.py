"""Host files and playbooks, as typed and frozen objects."""
