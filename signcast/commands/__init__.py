"""One module for each command: `configure` adds its arguments, and `run` executes it."""
