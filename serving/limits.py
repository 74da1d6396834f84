"""What a request may ask of a server, beyond the limits of a search itself. docs/reference/http.md lists them."""

from lateshard.indexing.core.errors import InputError, LateshardError

MAX_HEAD_BYTES = 128 << 10
MAX_BODY_BYTES = 4 << 20
MAX_WRITE_BODY_BYTES = 32 << 20
BODY_SECONDS = 60
"""For the whole body to arrive."""

MAX_REPLY_BYTES = 64 << 20
PIECE_BYTES = 256 << 10
SEND_SECONDS = 20
"""For a client to take each piece of its reply."""
KEEP_ALIVE_SECONDS = 90
"""Longer than clients and load balancers keep an idle connection, so that it is they who close it."""
DRAIN_SECONDS = 15
"""For requests that have begun to finish, once the server is stopping."""

# What all the requests in one replica may hold together. Writers have their own, which no reader can use up.
BODIES_BYTES = 128 << 20
WRITE_BODIES_BYTES = 384 << 20
REPLIES_BYTES = 3 * MAX_REPLY_BYTES
UNCOUNTED_BYTES = 64 << 10
"""A body or a reply this small is never refused for want of room."""
QUICK_REPLY_BYTES = 2 << 20
"""A larger reply is made only once there is room for it, and one at a time."""
MAX_WAITING_FOR_ROOM = 32
ROOM_SECONDS = 30

MAX_REQUESTS = 512
"""Running and waiting in one replica. Slow kinds have shorter queues, so that they leave room for searches."""
MAX_WRITES = 16
MAX_RERANKS = 16

MAX_EXPLAINED_HITS = 100
MAX_SPARSE_TERMS = 4096
MAX_RERANK_DOCUMENTS = 1000
MAX_RERANK_CHARACTERS = 1_000_000


class BusyError(LateshardError):
    """A queue or a budget is full. Try again soon."""


def check_reply(size: int) -> None:
    if size > MAX_REPLY_BYTES:
        raise InputError(
            f"The reply would be about {size >> 20:,} MiB, over the limit of {MAX_REPLY_BYTES >> 20} MiB. Each hit "
            "carries its document's title and metadata: lower k, or leave out `per`, `explain` or `heat_map`."
        )
