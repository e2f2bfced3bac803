"""AgentWorldBench: its records, a world model's predictions for them, the judge, and the scores."""
