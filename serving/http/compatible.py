"""Routes in other systems' shapes, so that their clients work unchanged."""

from functools import partial
from typing import Annotated, Any

import numpy as np
from fastapi import FastAPI, Query, Request, Response

from lateshard.indexing.core.errors import InputError
from lateshard.indexing.search.hit import Hits
from lateshard.indexing.search.options import layered
from lateshard.serving import limits
from lateshard.serving.engine.service import Service
from lateshard.serving.http import shapes
from lateshard.serving.http.replies import as_json, json_reply, reply


def add_routes(app: FastAPI, service: Service) -> None:
    @app.post("/v1/rerank", response_model=shapes.RerankResponse, name="rerank_v1")
    @app.post("/v2/rerank", response_model=shapes.RerankResponse, name="rerank_v2")
    async def rerank(body: shapes.RerankRequest, request: Request) -> Response:
        """Order texts by MaxSim, for Cohere's and Jina's clients. `model` is a served index or its model."""
        parts = [_texts_of(document, body.rank_fields or ["text"]) for document in body.documents]
        if sum(len(text) for own in parts for text in own) > limits.MAX_RERANK_CHARACTERS:
            raise InputError(
                f"The documents are over the limit of {limits.MAX_RERANK_CHARACTERS:,} characters in all. "
                "Send fewer at a time."
            )
        texts, results = ["\n".join(own) for own in parts], []
        for hit in await service.rerank(
            body.model, body.query, texts, body.top_n, request.state.caller.grant
        ):
            document = {"document": {"text": texts[int(hit.id)]}} if body.return_documents else {}
            results.append({"index": int(hit.id), "relevance_score": float(hit.normalized_score), **document})
        return reply({"results": results})

    async def dspy(name: str, asked: dict[str, Any], request: Request) -> Response:
        search, render = shapes.SearchRequest.of(**asked).asked(), partial(_dspy_answer, asked["query"])
        return json_reply(await service.search(name, search, request.state.caller, render, None))

    @app.post("/v1/indexes/{name}/dspy", response_model=shapes.DspyResponse)
    async def dspy_post(
        name: str, body: shapes.DspyRequest, address: Annotated[shapes.DspyAddress, Query()], request: Request
    ) -> Response:
        """For DSPy's ColBERTv2 client. A `filter` or `must` in the address applies, and so does the body's."""
        given = {field: value for field, value in body if value is not None}
        return await dspy(name, layered(dict(address), given), request)

    @app.get("/v1/indexes/{name}/dspy", response_model=shapes.DspyResponse)
    async def dspy_get(name: str, asked: Annotated[shapes.DspyQuery, Query()], request: Request) -> Response:
        return await dspy(name, dict(asked), request)


def _dspy_answer(query: str, hits: Hits) -> bytes:
    """`prob` is a softmax over the hits' scores."""
    scores = np.array([hit.score for hit in hits])
    odds = np.exp(scores - scores.max(initial=-np.inf))
    passages = [
        {
            "text": hit.text,
            "long_text": hit.text,
            "pid": hit.id,
            "location": hit.location,
            "rank": rank,
            "score": hit.score,
            "prob": prob,
        }
        for rank, (hit, prob) in enumerate(zip(hits, (odds / odds.sum()).tolist(), strict=True), 1)
    ]
    return as_json({"query": query, "version": hits.version, "topk": passages})


def _texts_of(document: str | dict[str, Any], fields: list[str]) -> list[str]:
    if isinstance(document, str):
        return [document]
    texts = [document[field] for field in fields if document.get(field) is not None]
    if not texts or not all(isinstance(text, str) for text in texts):
        raise InputError(f"Each document must be a string, or an object with text in {fields!r:.200}.")
    return texts
