"""Things done to an episode: patches, action noise and ablations."""
