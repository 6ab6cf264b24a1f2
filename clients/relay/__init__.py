"""Relays live motion capture to a stream."""
