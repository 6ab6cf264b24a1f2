"""Measures how well a retargeted clip preserves the sign."""
