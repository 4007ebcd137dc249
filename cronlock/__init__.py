"""cronlock runs one schedule on many servers.

The `cronlock` command is the only public interface. Every module in this package is internal
and may change in any release.

- `schedule` reads the file, and `calendar` says when a job is due.
- `tick` acquires and runs what is due. Start reading at `tick/runner.py`.
- `slots` has the rules that it goes by: what may start, what is owed, and what is missed.
- `tracking` loads and commits the slot records for those rules. `records` has all else that is stored.
- `backend` and `stores` talk to Redis and the others, and `processes` starts the jobs' commands.
- `commands` has a module for each command. They show what `reports` says, and act through `steering`.
"""

__version__ = "0.4.0"
