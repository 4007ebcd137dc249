"""Times cronlock beside Laravel's scheduler. `__main__` has the method."""
