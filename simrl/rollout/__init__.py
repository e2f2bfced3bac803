"""The episode loop, the agents that act in it, and the simulator pool."""
