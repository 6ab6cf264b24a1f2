"""Reads SMPL-X motion parameters, with an average skeleton or the user's own model."""
