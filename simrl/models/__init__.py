"""Language models: clients, samplers and the tiny policy."""
