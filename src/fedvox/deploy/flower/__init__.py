"""All that knows of Flower: its apps, its messages and its processes."""
