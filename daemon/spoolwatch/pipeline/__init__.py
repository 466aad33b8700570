"""One step for every command: read, extract, judge, commit."""
