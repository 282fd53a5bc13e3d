"""The Vowpal Wabbit peer, which needs an environment of its own."""
