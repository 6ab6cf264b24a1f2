"""Decoders for the network protocols of motion capture devices."""
