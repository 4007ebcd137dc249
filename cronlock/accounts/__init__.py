"""Reads and writes the jobs' accounts, and knows when each is next worth a look."""
