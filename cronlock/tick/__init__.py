"""One tick: find the slots, decide, take, run, record. Start reading at runner.py."""
