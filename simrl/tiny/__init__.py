"""The tiny policy and the tiny world model, with which a whole run fits on a laptop."""
