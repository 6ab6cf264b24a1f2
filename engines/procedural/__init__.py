"""Random bodies and sign-like motion for training, tests and the demo. The motion is not a real language."""
