"""Files and paths, with no knowledge of jails."""
