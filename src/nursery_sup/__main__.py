"""`python -m nursery_sup` is the `nursery-sup` command."""

from nursery_sup.cli.root import main

main()
