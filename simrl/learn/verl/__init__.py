"""`learner=verl`: verl's trainer, with simrl's episode loop as its agent loop."""
