"""One file a question: a plan of episodes, and a function from their records to a summary."""
