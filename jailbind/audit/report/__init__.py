"""The audit report: one page of HTML about a policy and its logs."""
