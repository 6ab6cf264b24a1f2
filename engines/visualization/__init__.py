"""Images, plots and HTML reports of rigs and their motion."""
