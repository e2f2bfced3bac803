"""Fictional worlds: invented facts, a small web that states them, and questions that only that web can answer."""
