"""Starting child processes, calling them and noticing when they die."""
