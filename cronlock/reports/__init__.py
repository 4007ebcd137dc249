"""What the records say, for the commands and pages that show the fleet."""
