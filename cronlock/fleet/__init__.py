"""What servers tell each other through the backend: history, pauses, orders, and who is there."""
