"""Every name that lateshard takes from Prefect and that is not public."""

import time
from datetime import datetime

UNROOTED_LOGGERS = ("prefect._internal", "EventsWorker", "APILogWorker")
"""Their records do not pass through the `prefect` logger."""


def next_cron_time(cron: str, after: datetime) -> datetime:
    """By the parser that the server uses. Raises ValueError if there is no such time."""
    from prefect._vendor.croniter import croniter

    return croniter(cron, after).get_next(datetime)


def stop_senders(seconds: float) -> None:
    """Give queued logs and events this long to reach the server. Prefect has no public way to give up on them."""
    from prefect.events.worker import EventsWorker
    from prefect.logging.handlers import APILogWorker

    kinds = (APILogWorker, EventsWorker)
    tasks = [each._task for each in list(EventsWorker._instances.values()) if isinstance(each, kinds)]
    deadline = time.monotonic() + seconds
    for kind in kinds:
        kind.drain_all(max(0, deadline - time.monotonic()))
    for task in filter(None, tasks):
        task.get_loop().call_soon_threadsafe(task.cancel)
