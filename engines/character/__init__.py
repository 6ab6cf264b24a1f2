"""The built-in avatar. `python -m engines.character` generates its file.

Lengths are in metres, with Y up, +Z forward and +X to the character's left. Colours are linear RGB.
"""

from pathlib import Path

GENERATED_AVATAR_PATH = Path(__file__).with_name("generated.glb")
