"""Trains and exports the style flow."""
