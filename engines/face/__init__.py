"""What each blend shape of a face means, from its name or from its geometry."""
