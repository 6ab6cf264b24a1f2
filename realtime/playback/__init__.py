"""Decides when each frame is retargeted and sent. No module here reads a clock or a socket."""
