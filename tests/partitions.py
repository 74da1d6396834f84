"""Partitions with no Ray."""

import pickle

import lateshard
from lateshard.indexing.models.loaded import Models
from lateshard.indexing.search.options import SearchOptions
from lateshard.indexing.search.query import plan_query
from lateshard.indexing.shards.catalog import Catalog
from lateshard.indexing.sources.document import decode_metadata
from lateshard.indexing.storage.log import Log
from lateshard.indexing.storage.store import Store
from lateshard.serving.engine.partition import Partition
from lateshard.serving.engine.partitioned import PartitionedVersion
from tests.servers import paths


class NearPartitions:
    """Real partitions in this process. Calls and answers are copied, as they would be between processes."""

    def __init__(self, indexes, count):
        self.count = count
        self.lost = set()
        self.asked = []
        self.all = [Partition([*map(Store, paths(indexes))], number, count, False) for number in range(count)]

    def ask(self, method, arguments, seconds):
        self.asked += [(method, at) for at in arguments]
        if self.lost & arguments.keys():
            raise lateshard.ClusterError("A partition did not answer.")
        arguments = pickle.loads(pickle.dumps(arguments))
        return pickle.loads(
            pickle.dumps([getattr(self.all[at], method)(*own) for at, own in arguments.items()])
        )

    def load(self, version, known):
        return self.ask("load", dict.fromkeys(range(self.count), (version, known)), 0)

    def tell_all(self, method, arguments):
        self.ask(method, dict.fromkeys(set(range(self.count)) - self.lost, arguments), 0)


def search_across(path, count):
    """As `Index.search` for an index with no model, answered by so many partitions."""
    manifest, body, _ = Log(Store(path)).latest()[1]
    loaded = PartitionedVersion(
        Catalog(Store(path), manifest), Models(manifest.settings), body, NearPartitions(path, count)
    )

    def search(query=None, *, vectors=None, token_ids=None, sparse=None, **options):
        chosen = SearchOptions.of(**options)
        return loaded.find(
            plan_query(manifest, chosen, query, vectors, sparse, token_ids), chosen, None, decode_metadata
        ).read()

    return search
