"""Ray: connecting to a cluster, and the actors that run the engine's stages."""
