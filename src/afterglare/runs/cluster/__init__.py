"""Workers and model replicas on a Ray cluster, with no shared disk."""
