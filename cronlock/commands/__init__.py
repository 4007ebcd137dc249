"""One module for each command, named after it, with a click command called `command`."""
