"""Routes in other systems' shapes, so that their clients work unchanged."""

from typing import Annotated, Any

import numpy as np
from fastapi import FastAPI, Query, Response

from lateshard.indexing.errors import InputError
from lateshard.indexing.search.options import SearchOptions
from lateshard.serving import limits, shapes
from lateshard.serving.replies import reply
from lateshard.serving.service import Service


def add_routes(app: FastAPI, service: Service) -> None:
    @app.post("/v1/rerank", response_model=shapes.RerankResponse, name="rerank_v1")
    @app.post("/v2/rerank", response_model=shapes.RerankResponse, name="rerank_v2")
    async def rerank(body: shapes.RerankRequest) -> Response:
        """Order texts by MaxSim, for Cohere's and Jina's clients. `model` is a served index or its model."""
        texts = [_text_of(document, body.rank_fields or ["text"]) for document in body.documents]
        if sum(map(len, texts)) > limits.MAX_RERANK_CHARACTERS:
            raise InputError(
                f"The documents are over the limit of {limits.MAX_RERANK_CHARACTERS:,} characters in all. "
                "Send fewer at a time."
            )
        results = []
        for hit in await service.rerank(body.model, body.query, texts, body.top_n):
            document = {"document": {"text": texts[int(hit.id)]}} if body.return_documents else {}
            results.append({"index": int(hit.id), "relevance_score": float(hit.normalized_score), **document})
        return reply({"results": results})

    @app.post("/v1/indexes/{name}/dspy", response_model=shapes.DspyResponse)
    async def dspy_post(name: str, body: shapes.DspyRequest) -> Response:
        """For DSPy's ColBERTv2 client. `prob` is a softmax over the hits' scores."""
        hits = await service.search(name, SearchOptions(k=body.k), body.query)
        scores = np.array([hit.score for hit in hits])
        odds = np.exp(scores - scores.max(initial=-np.inf))
        passages = [
            {
                "text": hit.text,
                "long_text": hit.text,
                "pid": hit.id,
                "rank": rank,
                "score": hit.score,
                "prob": prob,
            }
            for rank, (hit, prob) in enumerate(zip(hits, (odds / odds.sum()).tolist(), strict=True), 1)
        ]
        return reply({"query": body.query, "version": hits.version, "topk": passages})

    @app.get("/v1/indexes/{name}/dspy", response_model=shapes.DspyResponse)
    async def dspy_get(name: str, asked: Annotated[shapes.DspyRequest, Query()]) -> Response:
        return await dspy_post(name, asked)


def _text_of(document: str | dict[str, Any], fields: list[str]) -> str:
    if isinstance(document, str):
        return document
    texts = [document[field] for field in fields if document.get(field) is not None]
    if not texts or not all(isinstance(text, str) for text in texts):
        raise InputError(f"Each document must be a string, or an object with text in {fields!r:.200}.")
    return "\n".join(texts)
