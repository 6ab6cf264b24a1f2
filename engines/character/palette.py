"""The character's colours. Its top is plain and dark, as an interpreter's is, so that the hands stand out."""

from engines.character.meshing import parse_colour

SKIN = parse_colour("#dba07c")
PALM = parse_colour("#eab08f")
BLUSH = parse_colour("#dc8068")
NAIL = parse_colour("#f0bfae")
LIPS = parse_colour("#c2655c")
MOUTH_INTERIOR = parse_colour("#421418")
TONGUE = parse_colour("#d0686c")
WHITE = parse_colour("#fbf8f4")
IRIS = parse_colour("#7a4a26")
PUPIL = parse_colour("#140c0a")
HAIR = parse_colour("#40261c")
TOP = parse_colour("#1d5560")
TRIM = parse_colour("#28707c")
TROUSERS = parse_colour("#343b4a")
