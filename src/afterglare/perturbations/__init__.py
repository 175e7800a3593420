"""Things done to an episode: patches, spotlights, recolouring, action noise and ablations."""
