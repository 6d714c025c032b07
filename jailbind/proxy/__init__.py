"""The way out to the hosts that a profile lists."""
