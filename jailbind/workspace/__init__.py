"""The project: its index, what is hidden or protected in it, and the views that calls get of it."""
