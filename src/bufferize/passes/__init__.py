"""One transformation per file. Both commands compose these."""
