"""Random faults on real processes, and a count of the rows that they cost. See docs/chaos.md."""
