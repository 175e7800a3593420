"""`compare`: a leaderboard of policies and defences, paired by episode."""
