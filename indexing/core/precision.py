"""The one switch between the quickest accurate arithmetic and plain fp32."""

import os
from typing import Literal, cast, get_args

from lateshard.indexing.core.errors import InputError

VARIABLE = "LATESHARD_PRECISION"

Precision = Literal["auto", "fp32"]
"""With "auto", a model that stays accurate runs in int8 on a CPU, and in half precision on a GPU."""


def chosen_precision() -> Precision:
    """A `Worker` reads this once, as it is made, and all the models that it loads are handed the value."""
    chosen = os.environ.get(VARIABLE) or "auto"
    if chosen not in get_args(Precision):
        raise InputError(f"{VARIABLE} is {chosen!r}. Set it to 'fp32' or 'auto'.")
    return cast(Precision, chosen)


def runtime_env() -> dict[str, dict[str, str]]:
    """What carries this process's choice to a cluster's. If it has made none, each node keeps its own."""
    return {"env_vars": {VARIABLE: chosen_precision()}} if os.environ.get(VARIABLE) else {}
