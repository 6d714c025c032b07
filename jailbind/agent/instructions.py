"""What a model is told about where it works."""

DRAFT = (
    "You work in a private draft of the repository. Your edits take effect there at once and need no approval, "
    "whatever a tool's description says. Reading, searching, git and the tests all see them. The real files change "
    "only when a person reviews the whole diff afterwards, so run the tests after your last edit, and leave no "
    "scratch files. Use only the tools that jailbind lists: there is no shell, and calling any other ends the run."
)
