import gzip
import pickle

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from lateshard.indexing.core.errors import InputError
from lateshard.indexing.evaluation.judged import load_judged
from lateshard.indexing.evaluation.judgments import read_judgments
from lateshard.indexing.evaluation.queries import read_queries

TOPICS = """<top>
<num> Number: 001
<title> Topic: light
laptop
<desc> Description:
Not the query.
</top>
<top><num>2</num><title>梅雨 &amp; a < b</title></top>
"""


def saved(folder, name, text, encoding="utf-8"):
    data = text.encode(encoding)
    (folder / name).write_bytes(gzip.compress(data) if name.endswith(".gz") else data)
    return folder / name


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("q.jsonl.gz", '{"_id": "1", "text": "light laptop"}\n\n{"_id": 2, "text": "梅雨 & a < b"}'),
        ("q.json", '[{"qid": 1.0, "query": "light laptop"}, {"qid": 2, "query": "梅雨 & a < b"}]'),
        ("q.csv", "\ufeffMy queries\r\n\r\n Query ID ;Question\r\n1;light laptop\r\n;\r\n2;梅雨 & a < b\r\n"),
        ("q.tsv", "1\tlight laptop\n2\t梅雨 & a < b\n"),
        ("pandas.csv", "id,text,\n1.0,light laptop,\n2.0,梅雨 & a < b,\n"),
        ("queries.txt.gz", "1\tlight laptop\n2\t梅雨 & a < b\n"),
        ("topics.51-100", TOPICS),
        ("questions.txt", "light laptop\n梅雨 & a < b"),
        ("questions", "\ufeff\r\n light laptop \r\n\r\n梅雨 & a < b\r\n"),
        ("column.csv", 'Exported today\r\n\r\nQuestion\r\n"light laptop"\r\n梅雨 & a < b\r\n'),
    ],
)
def test_forms_of_queries(tmp_path, name, text):
    topics = read_queries(saved(tmp_path, name, text))
    assert [(topic.id, topic.text) for topic in topics] == [("1", "light laptop"), ("2", "梅雨 & a < b")]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("test.tsv", "query-id\tcorpus-id\tscore\n1\t007\t2\n1\t文書\t0\n2\t7\t-1\n"),
        ("qrels", "# by topic\n1 0 007 2\n1  0 文書 0\n\n2 0 7 -1\n1 0 007 2\n"),
        ("qrels.tsv", "\ufeff1\tQ0\t007\t2\r\n1\tQ0\t文書\t0\r\n2\tQ0\t7\t-1\r\n"),
        ("qrels.txt.gz", "1\t007\t2\n1\t文書\t0\n2\t7\t-1\n"),
        ("qrels.csv", "Judgments\nRelevance;Doc ID;QID\n2,0; 007 ;1\n0;文書;1\n-1;7;2\n"),
        ("quoted.tsv", '"1.0"\t"0"\t"007"\t"2"\n"1.0"\t"0"\t"文書"\t"0"\n"2.0"\t"0"\t"7"\t"-1"\n'),
        ("qrels.json", '{"1": {"007": 2, "文書": 0}, "2": {"7": -1}}'),
    ],
)
def test_forms_of_judgments(tmp_path, name, text):
    assert read_judgments(saved(tmp_path, name, text)) == {"1": {"007": 2, "文書": 0}, "2": {"7": -1}}


def test_judged_ids_that_were_floats(tmp_path):
    assert read_judgments(saved(tmp_path, "j.csv", "qid,doc_id,score\n1.0,7.0,2.0\n")) == {"1": {"7": 2}}


def test_a_list_of_pairs_names_the_relevant_documents(tmp_path):
    pq.write_table(pa.table({"query_id": [1], "doc_id": [7]}), tmp_path / "pairs.parquet")
    assert read_judgments(tmp_path / "pairs.parquet") == {"1": {"7": 1}}


@pytest.mark.parametrize(
    ("read", "name", "text", "cause"),
    [
        (read_queries, "q.txt", "1 light laptop\n2 cat\n", "no query id field"),
        (read_queries, "q.txt", '{"id": 1, "text": "cat"}\n', "no query id field"),
        (read_queries, "q.txt", "key,wording\na,cat\n", "no query id field"),
        (read_queries, "q.csv", "light laptop,en\ncat,en\n", "no query id field"),
        (read_queries, "q.csv", "id,text\n1,a\n1,b\n", "line 3: an earlier query also has the id '1'"),
        (read_queries, "q.csv", "id,words\n1,a\n", "no query text field.*'words'"),
        (read_queries, "q.jsonl", '{"text": "a"}\n', "line 1: no query id field"),
        (read_queries, "q.jsonl", "\n", "holds no queries"),
        (read_judgments, "j.csv", "qid,doc_id,score\n1,a,0.5\n", "line 2: the grade '0.5' is not a whole"),
        (read_judgments, "j.csv", "qid,doc_id,score\n1,a,\n", "line 2: the grade ''"),
        (read_judgments, "j.csv", "qid,doc_id,verdict\n1,a,0\n", "no grade field.*'verdict'"),
        (read_judgments, "j.txt", "1 0 a 1\n1 0 a 0\n", "line 2: query '1' already has another grade"),
        (read_judgments, "j.txt", "1 0 a 1\n1 0 2\n", "line 2: expected 4 values, found 3"),
        (read_judgments, "run.txt", "1 Q0 a 1 9.5 bm25\n", "query 0 document grade"),
        (read_judgments, "j.txt", "", "holds no judgments"),
    ],
)
def test_a_fault_is_named(tmp_path, read, name, text, cause):
    with pytest.raises(InputError, match=cause):
        read(saved(tmp_path, name, text))


def test_another_encoding_must_be_named(tmp_path):
    queries = saved(tmp_path, "q.csv", "id,text\n1,梅雨\n2,unjudged\n", "shift_jis")
    qrels = saved(tmp_path, "qrels", "1 0 文書 1\n", "shift_jis")
    judged = load_judged(queries, qrels, "shift_jis")
    assert [topic.text for topic in judged.topics] == ["梅雨"] and judged.grades == {"1": {"文書": 1}}
    assert pickle.loads(pickle.dumps(judged)) == judged
    for read, file in [(read_queries, queries), (read_judgments, qrels)]:
        with pytest.raises(InputError, match="`encoding`"):
            read(file)


def test_judgments_must_match_queries(tmp_path, caplog):
    queries = saved(tmp_path, "q.csv", "id,text\nq1,a\n")
    with pytest.raises(InputError, match=r"No judgment matches a query.*'1'.*'q1'"):
        load_judged(queries, saved(tmp_path, "qrels", "1 0 a 1\n"))
    with pytest.raises(InputError, match="No document is judged relevant"):
        load_judged(queries, saved(tmp_path, "qrels", "q1 0 a 0\n"))
    load_judged(queries, saved(tmp_path, "qrels", "q1 0 a 1\nq2 0 a 1\n"))
    assert "1 of 2 judged queries" in caplog.text
