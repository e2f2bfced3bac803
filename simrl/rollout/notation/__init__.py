"""How a policy writes its thoughts, calls and answers: learned from its chat template, and read back."""
