"""From a corpus on disk or on the web to manifests."""
