"""One tick: what is due, and what happens to each slot. Start reading at slot.py."""
