"""Pings and mail about a run, and the HTTP and mail that alerts use too."""
