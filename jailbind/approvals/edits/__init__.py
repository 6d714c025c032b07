"""What a call of a `writes` tool asks for, worked out as changes. Nothing is written here."""
