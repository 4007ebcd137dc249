"""Starting, watching and ending processes. It knows nothing of schedules or locks."""
