"""Thin wrappers over the kernel's interfaces. They decide nothing."""
