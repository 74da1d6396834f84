"""The MaxSim and SPLADE models: loading, tokenising, batching and back ends."""
