"""Registration of CLI commands, with options generated from configuration classes."""

import functools
import inspect
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Annotated, Any, Literal, Protocol, get_args, get_origin

import typer
from pydantic.fields import FieldInfo
from typer import Argument, Option

from tnfl_strategies.protocol.base_config import BaseConfig, CliOption, parse_paths

DataArgument = Annotated[
    Path, Argument(help="A data file, or a directory with one file for each center.")
]
ClockArgument = Annotated[Path, Argument(help="A clock.safetensors file, or its run's directory.")]
SamplesOption = Annotated[
    Path | None, Option(help="A sample sheet, joined by id, or a directory of them.")
]
OutOption = Annotated[Path, Option(help="Output directory.")]
OverwriteOption = Annotated[bool, Option("--overwrite", help="Replace existing results.")]
TrustOption = Annotated[
    Path | None,
    Option(help="Trust graph: a table with the columns from,to.", show_default="complete graph"),
]

type OptionGroup = type[BaseConfig] | tuple[type[BaseConfig], list[str]]
"""A configuration class, or a class with the names of the fields to expose."""


class _Summarizable(Protocol):
    def summary(self) -> str: ...


def register_command(app: typer.Typer, **panels: OptionGroup | list[OptionGroup]) -> Callable:
    """Return a decorator that adds a command to `app`.

    Each keyword names a panel of the help text. Every field with a description in that panel's
    configuration classes becomes an option, and its value arrives in the command's `**options`.
    A list option accepts repetition, comma-separated values, or both.
    """

    def register(function: Callable) -> Callable:
        declared = inspect.signature(function).parameters.values()
        parameters = [
            parameter.replace(kind=parameter.KEYWORD_ONLY)
            for parameter in declared
            if parameter.kind is not parameter.VAR_KEYWORD
        ]
        for panel, groups in panels.items():
            for group in groups if isinstance(groups, list) else [groups]:
                parameters += _build_parameters(group, panel.capitalize())

        @functools.wraps(function)
        def run_command(**arguments: Any) -> None:
            function(**{name: _split_items(value) for name, value in arguments.items()})

        run_command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        run_command.__annotations__ = {item.name: item.annotation for item in parameters}
        return app.command()(run_command)

    return register


def print_progress(line: str) -> None:
    """Write one progress line to standard error."""
    typer.echo(line, err=True)


def print_result(result: _Summarizable, output_directory: Path) -> None:
    """Write the summary of `result` and its location to standard output."""
    typer.echo(f"{result.summary()}\nResults are in {output_directory}")


def _build_parameters(group: OptionGroup, panel: str) -> Iterator[inspect.Parameter]:
    config, names = group if isinstance(group, tuple) else (group, list(group.model_fields))
    for name in names:
        if (field := config.model_fields[name]).description:
            yield _build_parameter(name, field, panel)


def _build_parameter(name: str, field: FieldInfo, panel: str) -> inspect.Parameter:
    """An omitted option is None, so that the configuration class supplies the default."""
    override = next((item for item in field.metadata if isinstance(item, CliOption)), CliOption())
    value_type: Any = field.annotation
    if type(None) in get_args(value_type):
        value_type = get_args(value_type)[0]
    if get_origin(value_type) is Annotated:
        value_type = get_args(value_type)[0]
    description, metavar = field.description, override.metavar
    if get_origin(value_type) in (tuple, dict):
        item_type = get_args(value_type)[0]
        if get_origin(value_type) is tuple and get_origin(item_type) is Literal:
            description = f"{description} Choices: {', '.join(get_args(item_type))}, all."
        value_type, metavar = list[str], metavar or "A,B"
    default = field.get_default(call_default_factory=True)
    default_text = ",".join(map(str, default)) if isinstance(default, tuple) else default
    option = Option(
        override.flag or f"--{name.replace('_', '-')}",
        metavar=metavar,
        help=description,
        show_default=str(default_text) if default_text and not field.is_required() else False,
        rich_help_panel=panel,
    )
    return inspect.Parameter(
        name,
        inspect.Parameter.KEYWORD_ONLY,
        default=inspect.Parameter.empty if field.is_required() else None,
        annotation=Annotated[value_type | None, option],
    )


def _split_items(value: Any) -> Any:
    if not isinstance(value, list):
        return value
    return [item for text in value for item in parse_paths(text)]
