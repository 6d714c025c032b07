"""From what the jail denied to the cause of a failure, and the change of policy that would mend it."""
