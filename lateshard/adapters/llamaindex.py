"""A LlamaIndex retriever."""

import asyncio
from typing import Any

from lateshard.adapters.common import Searchable, check, chunk_id, metadata_with_title
from lateshard.indexing.search.hit import Hit
from lateshard.indexing.search.options import DEFAULT_K

try:
    from llama_index.core.callbacks import CallbackManager
    from llama_index.core.retrievers import BaseRetriever
    from llama_index.core.schema import (
        NodeRelationship,
        NodeWithScore,
        QueryBundle,
        RelatedNodeInfo,
        TextNode,
    )
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        "This retriever needs LlamaIndex. Run `pip install llama-index-core`, or install lateshard with its "
        "`llamaindex` extra.",
        name=error.name,
    ) from error


class LateshardRetriever(BaseRetriever):
    """Gives a node for each hit. `search_kwargs` are the options of `search`, such as `mode` and `filter`."""

    def __init__(
        self,
        index: Searchable,
        k: int = DEFAULT_K,
        search_kwargs: dict[str, Any] | None = None,
        callback_manager: CallbackManager | None = None,
    ) -> None:
        super().__init__(callback_manager=callback_manager)
        self._index = index
        self._options = {"k": k, **(search_kwargs or {})}
        check(index, k, self._options)

    def _retrieve(self, query_bundle: QueryBundle) -> list[NodeWithScore]:
        hits = self._index.search(query_bundle.query_str, **self._options)
        return [NodeWithScore(node=_node(hit), score=hit.score) for hit in hits]

    async def _aretrieve(self, query_bundle: QueryBundle) -> list[NodeWithScore]:
        # LlamaIndex's own would search on the event loop, and hold up every other task.
        return await asyncio.to_thread(self._retrieve, query_bundle)


def _node(hit: Hit) -> TextNode:
    # Nothing here depends on the query: fusion recognises a node by the hash of its text and metadata.
    # The location is under our name, since a document may have a "location" of its own.
    location = {"lateshard": {"location": hit.location}} if hit.location else {}
    return TextNode(
        id_=chunk_id(hit),
        text=hit.text,
        metadata=metadata_with_title(hit) | location,
        start_char_idx=hit.start,
        end_char_idx=hit.end,
        relationships={NodeRelationship.SOURCE: RelatedNodeInfo(node_id=hit.id)},
    )
