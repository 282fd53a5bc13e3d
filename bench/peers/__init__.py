"""The systems that xdl is compared with. Each has a folder with its own requirements."""
