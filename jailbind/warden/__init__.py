"""The supervising processes. They import the standard library only, and little of that, to stay small."""
