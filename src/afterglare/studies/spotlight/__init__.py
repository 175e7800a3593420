"""`spotlight`: search for the worst light, then test it on initial states that are new to it."""
