"""Learning, checking, explaining, comparing and exporting what a tool asks of the kernel."""
