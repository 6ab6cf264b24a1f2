"""Trains and exports the retargeting network."""
