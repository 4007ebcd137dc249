"""The one list of what needs attention. `status`, the pages, the metrics and the alerts all go by it.

It has two parts. What is wrong with a job is noted in its slot record, by the rules in `slots/`, and
`of_jobs.py` lists that. What is wrong with the fleet is noted nowhere: `of_fleet.py` works it out from the
pauses, the servers and their schedules. Both are pure.
"""
