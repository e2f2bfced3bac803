"""A scenario served on OpenEnv's protocol, as of its release 0.10. The package itself is not imported."""
