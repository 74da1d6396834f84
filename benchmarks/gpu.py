"""The GPU tests, then builds and queries on a GPU against sentence-transformers.

    python -m benchmarks.gpu
    python -m benchmarks.gpu --device cpu --small    # the same code with tiny models, to check that it runs

It needs no Ray, Prefect, faiss or network. The default models are used when they are in the Hugging Face cache.
Otherwise the weights are random, and the output says so. On an H100 it all takes 5 minutes 20 seconds. Without a GPU,
the tests that need one skip, and the others take the GPU's branches on the CPU.

It runs from a checkout, and imports torch, sentence-transformers, pytest, numba, onnx, onnxruntime, pyarrow, fsspec,
pydantic, orjson, PyStemmer, SciPy, PyYAML, regex, xxhash, filelock and platformdirs.

- A build's time covers reading, staging, training, writing to local disk and publishing. Both sides load their models
  before the clock starts.
- sentence-transformers runs in one process, on 2,000 of the documents, already chunked, and leaves its output on the
  GPU. It is tried at batch sizes from 32 to 1,024 in float16, and in bfloat16 at the best of those. Each setting
  counts its quicker run of two.
- The share of the GPU's arithmetic counts the linear layers on real tokens, over the whole build.

The manual's figures predate these steps, whose GPU branches have been tested on the CPU alone: the second search for
a centroid that badly fitting vectors get, added centroids, the table that rounds residuals, encoding a large piece in
slices, the check that vectors are finite, subcentroids, and lists that span shards.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

import lateshard
from benchmarks import gpu_inputs
from benchmarks.common import hardware, print_table
from benchmarks.gpu_workers import Processes
from lateshard.indexing.chunking.chunker import Passage
from lateshard.indexing.core.runner import Worker
from lateshard.indexing.core.settings import DEFAULT_MODEL, DEFAULT_SPLADE_MODEL, BuildOptions
from lateshard.indexing.models.loaded import Models
from lateshard.indexing.models.quiet import quiet
from lateshard.indexing.modes.resolve import resolve_settings
from lateshard.indexing.storage.log import Log
from lateshard.indexing.storage.store import Store
from lateshard.indexing.writing.job import Job
from lateshard.indexing.writing.request import Request
from lateshard.workers.sizing import Resources, default_sharing

MEAN_WORDS = 200


@dataclass(frozen=True)
class Scale:
    documents: int
    peer_documents: int
    queries: int
    batch_sizes: tuple[int, ...]
    matrix: int


FULL = Scale(200_000, 2000, 200, (32, 64, 128, 256, 512, 1024), 8192)
SMALL = Scale(60, 8, 8, (4, 8), 256)


def seconds(work: Callable[[], Any]) -> float:
    import torch

    started = time.perf_counter()
    work()
    if torch.cuda.is_available():
        torch.cuda.synchronize()
    return time.perf_counter() - started


def query_ms(encode: Callable[[str], Any], queries: list[str]) -> float:
    for query in queries[:20]:
        encode(query)
    return 1000 * statistics.median(seconds(lambda query=query: encode(query)) for query in queries)


def peak_flops(device: str, size: int) -> float:
    import torch

    matrix = torch.randn(size, size, device=device, dtype=torch.half if device == "cuda" else torch.float)
    return 20 * 2 * size**3 / min(seconds(lambda: [matrix @ matrix for _ in range(20)]) for _ in range(3))


class Subject:
    """One model, in lateshard and in sentence-transformers."""

    def __init__(self, kind: str, name: str, device: str, texts: list[str]) -> None:
        self.kind, self.name, self.device = kind, name, device
        named = {"model": name} if kind == "maxsim" else {"model": "none", "splade_model": name}
        self.options = BuildOptions(**named, chunk_tokens=180)
        models = Models(resolve_settings(self.options, None), device=device)
        self.encoder = getattr(models, kind)
        spans = zip(texts, models.chunk_many([""] * len(texts), texts), strict=True)
        self.chunks = [text[start:end] for text, own in spans for start, end, *_ in own]
        self.chunk_tokens = np.mean(self.encoder.checkpoint.document_tokenizer.count_inputs(self.chunks))

    def flops_a_token(self) -> int:
        import torch

        layers = self.encoder.checkpoint.loaded.networks["document"].named_modules()
        linear = [
            layer for path, layer in layers if isinstance(layer, torch.nn.Linear) and "pooler" not in path
        ]
        return 2 * sum(layer.weight.numel() for layer in linear)

    def peer(self, dtype: str) -> Any:
        from sentence_transformers import MultiVectorEncoder, SparseEncoder

        with quiet():
            loader = MultiVectorEncoder if self.kind == "maxsim" else SparseEncoder
            return loader(self.name, device=self.device, model_kwargs={"dtype": dtype})

    def peer_at_its_best(self, scale: Scale, queries: list[str]) -> tuple[float, str, float]:
        """Its tokens a second, with which settings, and its milliseconds a query. Its output stays on the GPU."""
        import torch

        dtypes = ["float16", "bfloat16"] if self.device == "cuda" else ["float32"]
        peers, rates = {dtype: self.peer(dtype) for dtype in dtypes}, {}

        def rate(dtype: str, size: int) -> float:
            try:
                taken = seconds(lambda: peers[dtype].encode_document(self.chunks, batch_size=size))
            except torch.OutOfMemoryError:
                return 0.0
            return len(self.chunks) * self.chunk_tokens / taken

        sizes = scale.batch_sizes
        for dtype in dtypes:
            for size in sizes:  # Twice, because the first run prepares kernels for each new shape.
                rates[dtype, size] = max(rate(dtype, size), rate(dtype, size))
                print(f"  encode_document, {dtype}, batches of {size}: {rates[dtype, size]:,.0f} tokens/s")
            sizes = (max(rates, key=rates.__getitem__)[1],)
        dtype, size = max(rates, key=rates.__getitem__)
        quickest = min(query_ms(peer.encode_query, queries) for peer in peers.values())
        return rates[dtype, size], f"{dtype}, batches of {size}", quickest

    def least_cosines(self, queries: list[str]) -> tuple[float, float]:
        """Of any document vector and any query vector, to those of sentence-transformers in fp32."""
        import torch

        peer, chunks = self.peer("float32"), self.chunks[:512]
        passages = [Passage("", text) for text in chunks]
        expected = [peer.encode_document(chunks), peer.encode_query(queries)]
        asked = [self.encoder.encode_query(query) for query in queries]
        if self.kind == "maxsim":
            rows = {}
            for batch in self.encoder.encode_documents(passages):
                rows.update(zip(batch.rows, batch.vectors.cpu().split(batch.lengths.tolist()), strict=True))
            found = [
                torch.cat([rows[row] for row in range(len(chunks))]),
                torch.tensor(np.concatenate(asked)),
            ]
            expected = [torch.cat(list(each)).cpu() for each in expected]
        else:
            stored, expected = (
                self.encoder.encode_documents(passages),
                [each.to_dense().cpu() for each in expected],
            )
            columns = (np.split(stored[name], stored.offsets[1:-1]) for name in ("terms", "weights"))
            found = [torch.zeros_like(each) for each in expected]
            for matrix, vectors in zip(found, [zip(*columns, strict=True), asked], strict=True):
                for row, (terms, weights) in enumerate(vectors):
                    matrix[row, terms.astype(np.int64)] = torch.from_numpy(weights)
        pairs = zip(found, expected, strict=True)
        documents, queried = (float(torch.cosine_similarity(a, b)[b.any(dim=1)].min()) for a, b in pairs)
        return documents, queried


def build(workers: Processes, index: Path, corpus: Path, options: BuildOptions) -> float:
    request = Request(operation="build", index=str(index), sources=(str(corpus),), options=options)
    workers.seconds.clear()
    return seconds(lambda: Job(Log(Store(index)), request).run(workers))


def load_models(worker: Worker, options: BuildOptions) -> None:
    models, passages = Models.on(worker, resolve_settings(options, None)), [Passage("", "warm")]
    list(models.maxsim.encode_documents(passages)) if models.maxsim else models.splade.encode_documents(
        passages
    )


def searches_a_second(_worker: Worker, item: tuple[Path, list[dict], float]) -> float:
    path, queries, duration = item
    index, done = lateshard.open(path), 0
    for query in queries:
        index.search(**query)
    started = time.perf_counter()
    while time.perf_counter() - started < duration:
        index.search(**queries[done % len(queries)])
        done += 1
    return done / (time.perf_counter() - started)


def measure(
    subject: Subject, workers: Processes, folder: Path, scale: Scale, queries: list[str]
) -> dict[str, str]:
    import torch

    workers.on_each(load_models, subject.options)
    build(workers, folder / f"warm-{subject.kind}", folder / "warm", subject.options)
    index = folder / subject.kind
    taken = build(workers, index, folder / "corpus", subject.options)
    stages = ", ".join(f"{stage.lower()} {spent:.1f}" for stage, spent in workers.seconds.items())
    print(f"{subject.kind}: built in {taken:.1f} s ({stages})", flush=True)
    tokens = lateshard.open(index).info()["chunks"] * subject.chunk_tokens
    ours, peak = tokens / taken, peak_flops(subject.device, scale.matrix)
    theirs, setting, their_ms = subject.peer_at_its_best(scale, queries)
    torch.cuda.empty_cache()
    our_ms = query_ms(subject.encoder.encode_query, queries)
    return {
        "Tokens": f"{tokens:,.0f}",
        "Text to published index, tokens/s": f"{ours:,.0f}",
        "`encode_document` alone, tokens/s": f"{theirs:,.0f} ({setting})",
        "Ratio (2 or more wanted)": f"{ours / theirs:.2f}",
        "Share of the card's limit": f"{ours * subject.flops_a_token() / peak:.0%} of {peak / 1e12:.3g} TFLOP/s",
        "One query, ms": f"{our_ms:.2f}",
        "`encode_query`, ms": f"{their_ms:.2f}",
        "Ratio (0.5 or less wanted)": f"{our_ms / their_ms:.2f}",
        "Least cosine to fp32: documents, queries": "{:.5f}, {:.5f}".format(*subject.least_cosines(queries)),
    }


def measure_search(subject: Subject, searchers: Processes, index: Path, queries: list[str]) -> dict[str, str]:
    encoded = subject.encoder.encode_queries(queries)
    if subject.kind == "maxsim":
        given = [{"vectors": vectors} for vectors in encoded]
    else:
        given = [
            {"sparse": dict(zip(terms.tolist(), weights.tolist(), strict=True))} for terms, weights in encoded
        ]
    duration = len(queries) / 100
    [alone] = searchers.map(searches_a_second, [(index, given, duration)], stage="search")
    together = sum(searchers.on_each(searches_a_second, (index, given, duration)))
    return {
        f"Searches/s, with no encoding: 1 core, {searchers.count} cores": f"{alone:,.0f}, {together:,.0f}"
    }


def run(arguments: argparse.Namespace, folder: Path) -> None:
    import torch

    scale, device, cores = SMALL if arguments.small else FULL, arguments.device, len(os.sched_getaffinity(0))
    card = torch.cuda.get_device_name() if device == "cuda" else "No GPU"
    count = arguments.workers or default_sharing(Resources(cores, 1, accelerator=card))
    language = gpu_inputs.Language()
    texts = language.texts(scale.documents, MEAN_WORDS, seed=1)
    # Short ones, since sentence-transformers cuts a ColBERT query at 32 tokens.
    queries = [" ".join(text.split()[:8]) for text in language.texts(scale.queries, 12, seed=2)]
    gpu_inputs.write_corpus(folder / "corpus", texts)
    gpu_inputs.write_corpus(folder / "warm", language.texts(scale.peer_documents, MEAN_WORDS, seed=3))
    print(f"{card}; {hardware()}; torch {torch.__version__}; {count} workers; synthetic text.", flush=True)

    subjects = []
    for kind, name, make in [
        ("maxsim", DEFAULT_MODEL, gpu_inputs.random_colbert),
        ("splade", DEFAULT_SPLADE_MODEL, gpu_inputs.random_splade),
    ]:
        if arguments.small or not gpu_inputs.is_cached(name):
            print(
                f"In place of {name}: seeded random weights of {'a tiny' if arguments.small else 'its'} shape."
            )
            with quiet():
                name = make(folder / f"{kind}-model", language, arguments.small)
        subjects.append(Subject(kind, name, device, texts[: scale.peer_documents]))
    with Processes(count, max(1, cores // count)) as workers:
        columns = [measure(subject, workers, folder, scale, queries) for subject in subjects]
    with Processes(cores, 1) as searchers:
        for subject, column in zip(subjects, columns, strict=True):
            column |= measure_search(subject, searchers, folder / subject.kind, queries)
    print_table(["", "MaxSim", "SPLADE"], [[row, *(column[row] for column in columns)] for row in columns[0]])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument("--small", action="store_true", help="tiny models and few documents")
    parser.add_argument("--workers", type=int, help="by default, as many as a build gives one GPU")
    parser.add_argument("--skip-tests", action="store_true")
    arguments = parser.parse_args()
    if arguments.device == "cpu":
        os.environ["CUDA_VISIBLE_DEVICES"] = ""
    with tempfile.TemporaryDirectory() as folder:
        os.environ.update(
            HF_HUB_OFFLINE="1", LATESHARD_CACHE=f"{folder}/cache", PYTEST_DISABLE_PLUGIN_AUTOLOAD="1"
        )
        tests = [sys.executable, "-m", "pytest", "-q", "-rfEs", "--confcutdir", "tests/gpu", "tests/gpu"]
        if not arguments.skip_tests and subprocess.run(tests, cwd=Path(__file__).parent.parent).returncode:
            sys.exit("The tests failed, so nothing was measured.")
        import torch

        if arguments.device == "cuda" and not torch.cuda.is_available():
            sys.exit(
                "torch sees no GPU, so nothing was measured. To check the code, add --device cpu --small."
            )
        run(arguments, Path(folder))


if __name__ == "__main__":
    main()
