from types import SimpleNamespace

import pytest

from tests import indexes

MARKUP = "<script>alert(1)</script>"


@pytest.fixture(scope="session")
def collection(tmp_path_factory, model, splade_model):
    """Every third document has several chunks, and one is deleted."""
    folder = tmp_path_factory.mktemp("collection")
    records = [
        {"id": f"d{number}", "title": MARKUP, "text": indexes.sentence(number, 12 if number % 3 else 70)}
        for number in range(130)
    ]
    index = indexes.built(folder, records, model=model, splade_model=splade_model)
    index.delete(["d129"])
    texts = {f"q{number}": " ".join(records[number]["text"].split()[:2]) for number in range(11)}
    texts[MARKUP] = "zzzz \ud800"
    grades = {id: {f"d{number}": 2, f"d{number + 20}": 1, "d129": 1} for number, id in enumerate(texts)}
    queries = [
        {"_id": id, "text": text, "metadata": {"Language": MARKUP if number % 2 else "en"}}
        for number, (id, text) in enumerate(texts.items())
    ]
    lines = [f"{id} 0 {document} {grade}\n" for id in grades for document, grade in grades[id].items()]
    (folder / "qrels").write_text("".join(lines))
    files = folder / "index", indexes.write_jsonl(folder / "queries.jsonl", queries), folder / "qrels"
    return SimpleNamespace(index=index, files=files, texts=texts, grades=grades, records=records[:-1])
