"""Runs as bars over time: laid out once, then drawn as text or as a page."""
