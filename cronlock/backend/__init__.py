"""The one place that talks to the store: retries, deadlines, batches, and the spelling of keys."""
