"""The ways of searching. Each implements `mode.Mode`."""
