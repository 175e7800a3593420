"""`audit` and `demo`: every study that a policy allows, under one report."""
