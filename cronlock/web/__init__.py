"""The read-only web view that `serve` offers."""
