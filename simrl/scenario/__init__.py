"""Scenario files: their schema, their tasks, and the compiler of simulator prompts."""
