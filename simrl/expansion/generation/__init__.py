"""Whole scenarios from a domain: its tables get an API in a drawn style, with tasks and faults."""
