"""Answers the syscalls that the filter hands to the warden."""
