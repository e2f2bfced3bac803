"""OpenAPI 2, 3.0 and 3.1 as tools: one for each operation, with the request that it stands for."""
