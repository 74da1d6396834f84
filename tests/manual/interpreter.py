"""Runs a page's Python examples in one namespace. Requests and replies are lines of JSON."""

import io
import json
import os
import sys
import traceback
from contextlib import redirect_stdout


def main():
    # Child processes inherit stdout, and must not write among the replies.
    replies = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    names = {"__name__": "__main__"}
    for line in sys.stdin:
        place, code = json.loads(line)
        printed, error = io.StringIO(), None
        try:
            with redirect_stdout(printed):
                exec(compile(code, place, "exec"), names)
        except Exception:
            error = traceback.format_exc()
        print(json.dumps([printed.getvalue(), error]), file=replies, flush=True)


if __name__ == "__main__":
    main()
