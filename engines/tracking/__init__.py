"""Converts camera landmarks and motion-capture measurements to a calibrated rig and its poses."""
