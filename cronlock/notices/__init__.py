"""Pings and mail about a run."""
