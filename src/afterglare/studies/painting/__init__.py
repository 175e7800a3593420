"""`patch` and `sticker`: make one for a policy, and report how the search went."""
