"""Records what a call does, for an audit or to explain a failure. It decides nothing."""
