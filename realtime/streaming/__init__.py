"""Streams, their avatars, and the scheduler that runs them in batches."""
