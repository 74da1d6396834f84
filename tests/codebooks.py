from lateshard.indexing.modes.maxsim import training


def train(vectors, token_ids, device="cpu"):
    """All the steps of training, here."""
    blueprint = training.plan([training.measure(vectors, token_ids)])
    return training.assemble(blueprint, [training.cluster(blueprint, vectors, token_ids, device)], device)
