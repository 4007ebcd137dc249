"""The rules about slots. Nothing here uses the backend, a process or the clock.

- `reconcile` brings a job's slot record up to date: it notices missed slots, deaths and edits.
- `apply` says what an event, such as the end of a run, does to the record.
- `decide` says of each slot whether to start it, to wait, or to skip it.
"""
