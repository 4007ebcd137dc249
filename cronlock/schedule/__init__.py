"""From a YAML file to checked jobs."""
