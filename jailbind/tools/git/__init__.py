"""The built-in tools that ask git, and what they share with `search` and `find`."""
