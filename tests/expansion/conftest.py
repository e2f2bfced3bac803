from tests.expanding import expanded, shop  # noqa: F401
