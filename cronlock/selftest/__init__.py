"""What `test-lock` does to prove a backend. Its keys are its own, and random."""
