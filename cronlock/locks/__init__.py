"""Claims and leases, written once above every store."""
