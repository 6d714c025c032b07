"""The way out to the hosts that a profile lists: a confined process for each call."""
