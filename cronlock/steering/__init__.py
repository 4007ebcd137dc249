"""What a person can do to the fleet. The commands and the buttons share it."""
