"""`python -m spoolwatch`."""

from spoolwatch.cli import main

main()
