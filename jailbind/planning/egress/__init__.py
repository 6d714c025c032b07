"""The agent's side of a call's proxy: what the jail is told of it, starting it, and keeping secrets out of results."""
