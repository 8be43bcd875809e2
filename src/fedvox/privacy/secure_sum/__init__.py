"""Nodes' shares of the noise, and the masks that hide each node's sum."""
