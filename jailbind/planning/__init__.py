"""From a tool and this host to a jail that is ready: survey, plan, provision."""
