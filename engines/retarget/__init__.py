"""Retargets a pose from one rig to another, and preserves its contacts."""
