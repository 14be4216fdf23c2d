"""Where the agent is entered: by the controller, a unit, a timer or cron."""
