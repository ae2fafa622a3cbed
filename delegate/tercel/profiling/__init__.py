"""What was timed, turned into rows, summaries and drawings."""
