"""Writes the built-in avatar's file."""

from engines.character import GENERATED_AVATAR_PATH
from engines.character.export import encode_character

GENERATED_AVATAR_PATH.write_bytes(encode_character())
