"""A repository's own files, read as data, and the private git folder that is made from them."""
