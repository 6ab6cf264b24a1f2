"""Style transfer: a reversible flow applies the posture and movement statistics of a reference clip."""
