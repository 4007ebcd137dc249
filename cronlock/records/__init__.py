"""What servers keep in the backend, one module for each kind of record."""
