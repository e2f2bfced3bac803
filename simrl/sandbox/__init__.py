"""A bubblewrap sandbox, in which commands that a model wrote can be run. It knows nothing of scenarios."""
