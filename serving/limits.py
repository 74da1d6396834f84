"""What a request may ask of a server, beyond the limits of a search itself. docs/serving.md lists them."""

MAX_BODY_BYTES = 4 << 20
MAX_WRITE_BODY_BYTES = 32 << 20
BODY_SECONDS = 60
"""For the whole body to arrive."""

MAX_REQUESTS = 128
"""Running and waiting in one replica. Slow kinds have shorter queues, so that they leave room for searches."""
MAX_WRITES = 16
MAX_RERANKS = 16

MAX_EXPLAINED_HITS = 100
MAX_SPARSE_TERMS = 4096
MAX_RERANK_DOCUMENTS = 1000
MAX_RERANK_CHARACTERS = 1_000_000
