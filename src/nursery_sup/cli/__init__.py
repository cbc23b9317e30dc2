"""The `nursery-sup` command. Each command's module is imported only when it is the one that runs."""
