"""Differentiable geometry that both networks use."""
