"""The log of each run. It is written in the state folder, and from there sent to `logs.to`."""
