"""The TensorFlow peer, which needs an environment of its own."""
