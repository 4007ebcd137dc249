"""Finds trouble in the fleet's records, and tells of each incident once."""
