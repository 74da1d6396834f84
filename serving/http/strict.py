"""Nothing that a request says is dropped in silence, since what was dropped may have been a filter."""

import json
from collections import Counter
from collections.abc import Callable
from typing import Any, get_origin

from fastapi import Request, Response
from fastapi.routing import APIRoute
from pydantic.fields import FieldInfo
from starlette.datastructures import QueryParams
from starlette.exceptions import HTTPException

from lateshard.indexing.core.errors import InputError
from lateshard.indexing.sources.jsontext import parse_json
from lateshard.serving.http.replies import error_reply


class StrictRoute(APIRoute):
    """Refuses what the route would ignore, and turns whatever is raised into an error's reply.

    A route that takes query parameters declares them as the fields of one model.
    """

    def get_route_handler(self) -> Callable[[Request], Any]:
        handle = super().get_route_handler()
        models: list[Any] = [parameter.field_info.annotation for parameter in self.dependant.query_params]
        parameters = {name: field for model in models for name, field in model.model_fields.items()}
        is_api = self.path.startswith(("/v1/", "/v2/"))  # The page keeps its search in its address.

        async def answer(received: Request) -> Response:
            request = _JsonRequest(received.scope, received.receive)
            try:
                if is_api and request.scope["query_string"]:
                    _check_parameters(request.query_params, parameters)
                if is_api and self.body_field is None:
                    _check_no_body(await request.body())
                return await handle(request)
            except Exception as error:
                return error_reply(error)

        return answer


class _JsonRequest(Request):
    async def json(self) -> Any:
        try:
            return _parse(await self.body())
        except InputError as error:  # FastAPI would replace its message.
            raise HTTPException(400, str(error)) from None


def _parse(body: bytes) -> Any:
    """A JSON parser keeps only the last value of a key that is repeated."""
    value = parse_json(body)
    if isinstance(value, dict) and body.count(b":") > len(value):  # Otherwise every key is accounted for.
        json.loads(body.decode(), object_pairs_hook=_refuse_repeats, parse_float=len, strict=False)
    return value


def _refuse_repeats(pairs: list[tuple[str, Any]]) -> None:
    if len(dict(pairs)) < len(pairs):
        [(name, _)] = Counter(name for name, _ in pairs).most_common(1)
        raise InputError(
            f"The body has {name!r:.200} twice in one object. Give it once, and join filters with $and."
        )


def _check_no_body(body: bytes) -> None:
    if body.strip() not in (b"", b"{}", b"null"):
        raise InputError(
            f"This route takes no body, and would ignore {body[:200].decode(errors='replace')!r}."
        )


def _check_parameters(given: QueryParams, fields: dict[str, FieldInfo]) -> None:
    for name, count in Counter(name for name, _ in given.multi_items()).items():
        if name not in fields:
            taken = f"It takes only: {', '.join(fields)}." if fields else "It takes none."
            raise InputError(f"This route does not take the query parameter {name!r:.200}. {taken}")
        if count > 1 and get_origin(fields[name].annotation) is not list:
            raise InputError(
                f"The query parameter {name!r} is repeated. Give it once, and join filters with $and."
            )
