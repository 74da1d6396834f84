"""What a replica does with its indexes. It imports no web framework and no Ray."""
