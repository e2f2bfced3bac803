"""The driver of a run: what is trained on, in which order, and how it is evaluated."""
