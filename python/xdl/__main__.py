"""`python -m xdl` is the program `xdl`."""

from xdl._programs import xdl

xdl()
