"""The one place that starts processes, passes their output on, and waits for them."""
