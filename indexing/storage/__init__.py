"""Bytes at rest: the store, shard files, manifests, the commit log and the local cache."""
