"""Pins, and the changes to files that they cover."""
