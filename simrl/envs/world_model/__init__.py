"""A world model as the narrator of an episode, and the guards on what it writes."""
