"""The playbook steps. A new step is a function, and a line in `runner.STEPS`."""
