"""Measurements that are too slow for the tests. Run them from the repository's root, on Linux."""
