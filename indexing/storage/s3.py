"""Connecting to S3, and waiting out the spells in which it fails.

After a server error, `SlowDown` or a dropped connection, a request backs off and is sent again. A store that has never
answered properly gets less patience, and one that cannot be reached gets only the driver's few tries. The user's
`AWS_MAX_ATTEMPTS`, or `max_attempts` in the AWS config file, applies instead.
"""

import random
import time
from collections.abc import Callable
from typing import Any

import aiohttp
import botocore.exceptions
import botocore.parsers
import botocore.session

OPTIONS = {
    "config_kwargs": {"connect_timeout": 5, "read_timeout": 30},
    # With more, s3fs asks for an object's size before each read, which doubles the cost of polling.
    "max_concurrency": 1,
}
PATIENCE_SECONDS = 60.0
FIRST_PATIENCE_SECONDS = 20.0
"""For a store that has never given a proper answer, and may be the wrong one."""
LONGEST_PAUSE = 5.0

_BUSY_STATUSES = {408, 429, 500, 502, 503, 504}
_BUSY_CODES = {"SlowDown", "RequestTimeout", "InternalError"}
_BROKEN_BODY = (
    aiohttp.ClientPayloadError,
    botocore.exceptions.IncompleteReadError,
    botocore.exceptions.ResponseStreamingError,
)
"""These arise after botocore has taken the request for a success, so it never repeats it."""
_NO_ANSWER = (botocore.exceptions.ConnectionError, botocore.exceptions.HTTPClientError, TimeoutError)


class Patience:
    """botocore's own few tries end within seconds. Unless the user has chosen how many, this goes on."""

    def __init__(self) -> None:
        self._chosen_attempts = botocore.session.Session().get_config_variable("max_attempts")
        self._has_answered = False
        self._given_up_until = 0.0

    def call(self, request: Callable[[], Any]) -> Any:
        began, attempt = time.monotonic(), 0
        while True:
            attempt += 1
            try:
                result = request()
            except (FileNotFoundError, FileExistsError):
                self._note_answer()
                raise
            except Exception as error:
                if not self._should_repeat(error, attempt, began):
                    raise
            else:
                self._note_answer()
                return result
            time.sleep(min(LONGEST_PAUSE, 0.1 * 2**attempt) * random.SystemRandom().uniform(0.5, 1))

    def _note_answer(self) -> None:
        self._has_answered, self._given_up_until = True, 0.0

    def _should_repeat(self, error: Exception, attempt: int, began: float) -> bool:
        if self._chosen_attempts:
            return isinstance(error, _BROKEN_BODY) and attempt < self._chosen_attempts
        is_cut_off = self._has_answered and isinstance(error, _NO_ANSWER)
        if not (is_cut_off or _is_busy(error) or isinstance(error, _BROKEN_BODY)):
            return False
        now = time.monotonic()
        if now - began > (PATIENCE_SECONDS if self._has_answered else FIRST_PATIENCE_SECONDS):
            # The calls that clean up after this one must not each wait as long again.
            self._given_up_until = now + PATIENCE_SECONDS
        return now >= self._given_up_until


def _is_busy(error: BaseException) -> bool:
    """Whether the store has answered that it cannot serve the request just now."""
    cause = error.__cause__ or error  # s3fs turns botocore's errors into OSErrors.
    if not isinstance(cause, botocore.exceptions.ClientError):
        return isinstance(cause, botocore.parsers.ResponseParserError)
    status = cause.response.get("ResponseMetadata", {}).get("HTTPStatusCode")
    return status in _BUSY_STATUSES or cause.response.get("Error", {}).get("Code") in _BUSY_CODES
