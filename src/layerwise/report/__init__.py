"""A plain record as a page, charts and sheets."""
