"""An index of two tenants, whose every id, word, field and value shows whose it is, and requests to it."""

import json
import random
from urllib.parse import quote

import lateshard
from tests.indexes import sentence

SECRET = "a-secret-for-these-tests-only-0123456789"
TENANTS = ("alpha", "omega")
INDEX = "/v1/indexes/docs"


def bearer(token):
    return {"authorization": f"Bearer {token}"}


def token_of(tenant, **options):
    return lateshard.token("docs", {"tenant": tenant}, **{"write": True, "secret": SECRET, **options})


def document(tenant, number, seed=0):
    text = f"{sentence(f'{tenant}{number}{seed}', 150 if number % 9 == 0 else 10)} {tenant}word."
    own = {
        f"{tenant}_field": f"{tenant} value {number % 3}",
        "size": number if tenant == "alpha" else f"{tenant}-size",
    }
    metadata = {"tenant": tenant, "topic": f"{tenant} topic {number % 4}", "year": 2020 + number % 5, **own}
    return {"id": f"{tenant}-{number}", "title": f"{tenant} title", "text": text, "metadata": metadata}


def make_index(path, **models):
    index = lateshard.create(path, **{"model": None, **models})
    for shard in range(4):
        index.upsert(document(tenant, at) for at in range(8 * shard, 8 * shard + 8) for tenant in TENANTS)
    index.delete(["alpha-3", "omega-3"])
    return index


class Requests:
    """Random ones that a tenant's token may send, by operation. They often aim at the other tenant's documents."""

    def __init__(self, seed, tenant, other):
        self._random, self._tenant, self._other = random.Random(seed), tenant, other

    def __call__(self, operation):
        """The method, the path and httpx's other arguments."""
        pick, ids = self._pick, [self._id() for _ in range(3)]
        narrowed = pick({"ids": ids}, {"filter": self._filter() or {"year": 2021}, "ids": None})
        few = pick({"ids": ids[:2]}, {"filter": {"$and": [{"id": {"$in": ids}}, self._filter() or {}]}})
        search = {"query": self._query(), "filter": self._filter(), "k": pick(1, 5, 40)}
        changes = pick(
            {"set": {"seen": self._random.random()}},
            {"set": {"tenant": self._tenancy()}},
            {"set": {"TENANT": self._other}},
            {"unset": ["tenant"]},
        )
        tool, arguments = pick(
            ("search", search), ("get", {"id": ids[0]}), ("facets", {"field": self._field()})
        )
        rerank = {"query": "cat", "documents": ["a cat", "a dog"], "model": pick("docs", "hidden", "any")}
        options = {
            "mode": pick("maxsim", "splade", "bm25", "hybrid"),
            **pick({}, {"explain": True}, {"exact": True}, {"per": "chunk", "context": 2}, {"offset": 3}),
            "must": pick([], [], [f"{self._either()}word"]),
        }
        posts = {
            "search": (f"{INDEX}/search", search | options),
            "count_documents": (f"{INDEX}/count", {"filter": self._filter()}),
            "count_values": (f"{INDEX}/facets", {"field": self._field(), "filter": self._filter()}),
            "list_documents": (
                f"{INDEX}/list",
                {
                    "filter": self._filter(),
                    **pick({}, {"version": 4}, {"version": 5, "after": ids[0], "export": True}),
                },
            ),
            "upsert_documents": (
                f"{INDEX}/documents",
                {"documents": [self._document() for _ in range(pick(1, 2))]},
            ),
            "delete_documents": (f"{INDEX}/documents/delete", few),
            "update_metadata": (f"{INDEX}/documents/metadata", narrowed | changes),
            "erase_documents": (f"{INDEX}/documents/erase", narrowed),
            "rerank_v1": ("/v1/rerank", rerank),
            "rerank_v2": ("/v2/rerank", rerank),
            "dspy_post": (f"{INDEX}/dspy", search),
            "mcp": (
                "/mcp",
                {
                    "jsonrpc": "2.0",
                    "id": 1,
                    "method": "tools/call",
                    "params": {"name": tool, "arguments": arguments},
                },
            ),
        }
        if operation in posts:
            return "POST", posts[operation][0], {"json": posts[operation][1]}
        if operation == "dspy_get":
            return "GET", f"{INDEX}/dspy", {"params": search | {"filter": json.dumps(search["filter"] or {})}}
        paths = {
            "get_document": f"{INDEX}/documents/{quote(ids[0])}",
            "delete_document": f"{INDEX}/documents/{quote(ids[0])}",
            "list_indexes": "/v1/indexes",
            "get_index": pick(INDEX, INDEX, "/v1/indexes/hidden", "/v1/indexes/absent"),
            "get_status": f"{INDEX}/status",
            "health": "/healthz",
            "readiness": "/readyz",
            "metrics": "/metrics",
        }
        return "DELETE" if operation == "delete_document" else "GET", paths[operation], {}

    def _pick(self, *choices):
        return self._random.choice(choices)

    def _either(self):
        return self._pick(self._tenant, self._other)

    def _id(self):
        return f"{self._either()}-{self._random.randrange(32)}"

    def _query(self):
        return f"{sentence(self._random.random(), 3)} {self._either()}word"

    def _field(self):
        return self._pick("tenant", "topic", "size", "year", "colour", "_field", f"{self._either()}_field")

    def _tenancy(self):
        return self._pick(
            self._tenant, self._tenant, self._tenant, self._other, [*TENANTS], [self._tenant], None
        )

    def _document(self):
        made = document(self._tenant, self._random.randrange(48), self._random.random())
        made["metadata"] |= {"tenant": self._tenancy(), **self._pick({}, {}, {}, {"Tenant": self._other})}
        return made | self._pick({}, {}, {"id": self._id()})

    def _filter(self):
        return self._pick(
            None,
            None,
            {"tenant": self._either()},
            {"tenant": {"$ne": self._tenant}},
            {"$or": [{"tenant": self._other}, {"year": {"$gte": 2022}}]},
            {"id": {"$gte": ""}},
            {self._field(): self._pick(1, "x", True, {"$exists": True}, {"$ne": 1}, {"$gt": "2020"})},
        )
