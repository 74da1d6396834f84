"""Which of a chunk's tokens each query vector matched."""

from collections.abc import Iterator, Sequence

from lateshard.indexing.chunking.chunker import Passage
from lateshard.indexing.modes.explanation import Contribution, Explanation, HeatMap, Place, matching
from lateshard.indexing.modes.maxsim.similarities import similarities
from lateshard.indexing.modes.mode import Explaining


def explain(mode: str, asked: Explaining, chunks: Sequence[tuple[int, Passage]]) -> Iterator[Explanation]:
    encoder, (names, written) = asked.models.maxsim, _query_tokens(asked)
    for chunk, passage in chunks:
        found = similarities(asked.scorer, chunk)
        if found is None:
            yield Explanation([])
            continue
        tokens = encoder.token_spans(passage) if encoder else None
        places: list[Place] = [tokens[at] if tokens else (str(at), None, 0, 0) for at in found.places]
        best, scores = found.values.argmax(axis=1), found.values.max(axis=1).tolist()
        contributions = [
            Contribution(
                mode, name, score, similarity=score, expansion=row >= written, **matching(places[at])
            )
            for row, (name, score, at) in enumerate(zip(names, scores, best, strict=True))
        ]
        heat_map = None
        if asked.heat_map:
            cells = found.values.astype(float).round(3).tolist()
            heat_map = HeatMap([*names], [place[0] for place in places], cells)
        yield Explanation(contributions, heat_map)


def _query_tokens(asked: Explaining) -> tuple[list[str], int]:
    """Each query vector's name, and how many come before the mask tokens."""
    encoder, text, count = asked.models.maxsim, asked.query.text, len(asked.scorer.vectors)
    names = encoder.query_tokens(text) if encoder and text else []
    if not encoder or not text or len(names) != count:
        return [str(place) for place in range(count)], count
    return names, len(encoder.checkpoint.query_tokenizer.query_inputs([text.strip()])[0])
