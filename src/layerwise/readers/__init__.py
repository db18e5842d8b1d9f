"""Files, as people save them, to arrays and tables."""
