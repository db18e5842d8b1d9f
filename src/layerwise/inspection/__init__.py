"""Looking into a fitted model and its data, for the report."""
