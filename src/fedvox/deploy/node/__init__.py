"""A node: it holds a site's recordings, and trains its speakers when the server asks."""
