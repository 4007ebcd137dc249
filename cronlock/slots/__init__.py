"""What became of each slot, and which may start now. All of it is pure: facts and the time are handed in."""
