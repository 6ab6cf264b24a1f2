"""The FBX format, binary and text."""
