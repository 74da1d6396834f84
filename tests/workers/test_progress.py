import io

from lateshard.indexing.core.progress import Display
from lateshard.indexing.core.runner import InProcess


class Terminal(io.StringIO):
    def isatty(self):
        return True


def test_a_log_gets_an_occasional_plain_line():
    stream, now = io.StringIO(), [0]
    with Display(stream, clock=lambda: now[0]).stage("Encoding", 2500, "tokens") as advance:
        for _ in range(25):
            now[0] += 1
            advance(100)
    assert stream.getvalue().splitlines() == [
        "Encoding: 1,000/2,500 tokens, 100.0/s, 0:00:15 left",
        "Encoding: 2,000/2,500 tokens, 100.0/s, 0:00:05 left",
        "Encoding: 2,500 tokens, 100.0/s, in 0:00:25",
    ]


def test_a_terminal_gets_a_bar(capsys):
    terminal = Terminal()
    with Display(terminal).stage("[Encoding]", 10, "tokens") as advance:
        advance(10)
    assert all(part in terminal.getvalue() for part in ("[Encoding]", "━", "10 tokens"))
    assert capsys.readouterr().out == ""


def test_in_process_counts_units_or_items():
    stream = io.StringIO()
    now = [0]

    def work(worker, item):
        now[0] += item
        worker.advance(item)

    runner = InProcess(progress=Display(stream, clock=lambda: now[0]))
    runner.map(work, [3, 4], stage="A", total=7, unit="rows")
    runner.map(work, [11, 4], stage="B")
    runner.map(work, [2], stage="C", unit="parts")
    runner.map(work, [0], stage="Instant")
    assert stream.getvalue().splitlines() == [
        "A: 7 rows, 1.0/s, in 0:00:07",
        "B: 1/2, 0:00:11 left",
        "B: done in 0:00:15",
        "C: done in 0:00:02",
    ]
