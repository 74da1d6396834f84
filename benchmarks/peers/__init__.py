"""Other engines, each run in the peers' own environment."""
