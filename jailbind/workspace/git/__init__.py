"""A repository's own files, read as data."""
