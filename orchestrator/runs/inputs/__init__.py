"""What a subagent is given: a copy of the workspace, its profile's settings, and what its task names."""
