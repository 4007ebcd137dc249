"""What the commands share: click, options and the terminal."""
