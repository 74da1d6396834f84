"""Keeping an index healthy: compaction, garbage collection, verification and rollback."""
