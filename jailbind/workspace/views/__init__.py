"""The trees that calls see."""
