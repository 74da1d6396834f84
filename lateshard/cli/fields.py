"""The fields of a settings model as flags. Their types, defaults and help are stated in the model alone."""

import inspect
from collections.abc import Iterator, Mapping
from importlib import import_module
from types import NoneType, UnionType
from typing import TYPE_CHECKING, Annotated, Any, Literal, NamedTuple, Union, get_args, get_origin

from typer import Option

if TYPE_CHECKING:
    from pydantic.fields import FieldInfo


class Spelling(NamedTuple):
    """What only the command line needs to know of a field."""

    names: tuple[str, ...] = ()
    """By default, the field's name with dashes."""
    metavar: str | None = None
    example: str | None = None


class Flags(NamedTuple):
    """Some fields of a model: all, or `only` those named, and never those in `without`.

    The model is named as `module:Class`, and not imported, because `lateshard --help` should not wait for pydantic.
    """

    model: str
    only: tuple[str, ...] = ()
    without: tuple[str, ...] = ()
    spellings: Mapping[str, Spelling] = {}

    def parameters(self) -> Iterator[inspect.Parameter]:
        module, _, model = self.model.partition(":")
        fields = getattr(import_module(module), model).model_fields
        for name in self.only or fields:
            if name not in self.without:
                yield _parameter(name, fields[name], self.spellings.get(name, Spelling()))


def _parameter(name: str, field: "FieldInfo", spelling: Spelling) -> inspect.Parameter:
    """A flag that is not given is None or False, and the model then applies its own default."""
    typed, dashed = _typed_as(field.annotation), name.replace("_", "-")
    is_switch = field.annotation is bool and not field.default
    has_opposite = typed is bool and not is_switch
    names = spelling.names or (f"--{dashed}/--no-{dashed}" if has_opposite else f"--{dashed}",)

    sentences = [field.description]
    if spelling.example:
        sentences.append(f"Such as {spelling.example}.")
    if typed == list[str]:
        sentences.append("Repeatable.")
    if not (is_switch or field.is_required() or field.default in (None, ())):
        sentences.append(f" [default: {field.default}]")

    option = Option(*names, metavar=spelling.metavar, help=" ".join(filter(None, sentences)))
    unset = inspect.Parameter.empty if field.is_required() else False if is_switch else None
    return inspect.Parameter(
        name, inspect.Parameter.KEYWORD_ONLY, default=unset, annotation=Annotated[typed, option]
    )


def _typed_as(annotation: Any) -> Any:
    """What a flag's text is converted to. The model checks the rest, with the same messages as in Python."""
    is_union = get_origin(annotation) in (Union, UnionType)
    choices = [each for each in get_args(annotation) if each is not NoneType] if is_union else [annotation]
    if any(get_origin(choice) is tuple for choice in choices):
        return list[str]
    first = type(get_args(choices[0])[0]) if get_origin(choices[0]) is Literal else choices[0]
    return first if first in (bool, int, float) else str
