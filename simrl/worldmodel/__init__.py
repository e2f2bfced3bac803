"""Measuring world models."""
