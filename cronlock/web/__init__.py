"""The web view that `serve` offers. It only reads, unless it has a password for its buttons."""
