"""The RecTools peer, which needs an environment of its own."""
