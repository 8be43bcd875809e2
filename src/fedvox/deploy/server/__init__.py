"""The server of a deployed run, whose sums come from nodes."""
