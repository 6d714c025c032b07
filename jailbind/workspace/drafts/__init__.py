"""Drafts: stored sets of changes that a view lays over the workspace."""
