"""Records what a call does, for an audit. It decides nothing."""
