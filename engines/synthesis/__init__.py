"""Concatenates signs into one continuous motion."""
