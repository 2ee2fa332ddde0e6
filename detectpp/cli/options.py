"""Options that several commands share, and the helpers that declare options.

A group of options is a dataclass, which a command takes as one parameter. An option's help says what the option is, and
then "Default: ...". Typer adds the default itself where it is a constant. A metavar is never a sample number, because
users take that for the default.
"""

import inspect
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from copy import copy
from dataclasses import dataclass, is_dataclass
from typing import Annotated, Any, TypeVar, get_args

import typer

from detectpp.cli import console
from detectpp.core import checks, timing
from detectpp.core.geometry import RESIZES
from detectpp.io.tensors.headerless import RawForm, raw_forms
from detectpp.ops.nms import ALL_METHODS, MEASURES

Command = TypeVar("Command", bound=Callable[..., Any])

MODEL_DEFAULT = "the model's"
STORED_SPACE_DEFAULTS = dict.fromkeys(("input_size", "resize", "resized_size"), "as stored with the detections")
"""The defaults of `Space`, for the commands that read stored detections and have no model."""


def option(text: str, *names: str, metavar: str | None = None, panel: str | None = None, **more: Any) -> Any:
    """Declare an option. `panel` is its heading in the help."""
    return typer.Option(*names, help=text, metavar=metavar or " ", rich_help_panel=panel, **more)


def choice(
    text: str, choices: tuple[str, ...], *names: str, default: str | None = None, panel: str | None = None
) -> Any:
    """Declare an option whose value is one of `choices`. The library checks the value. `default` is only help text."""
    text = f"{text}: {', '.join(choices[:-1])} or {choices[-1]}."
    if default:
        text += f" Default: {default}."
    return option(text, *names, metavar="WORD", panel=panel, autocompletion=lambda: list(choices))


def argument(text: str, metavar: str) -> Any:
    """Declare a positional argument."""
    return typer.Argument(help=text, metavar=metavar, show_default=False)


def help_defaults(**texts: str) -> Callable[[Command], Command]:
    """Return a decorator that changes what one command's help gives as the defaults of some shared options."""

    def decorate(function: Command) -> Command:
        function.__dict__["help_defaults"] = texts
        return function

    return decorate


def as_command(function: Callable[..., Any]) -> Callable[..., Any]:
    """Wrap a function for typer, so that each field of an option group becomes a parameter.

    The wrapper rebuilds the groups, applies `--quiet` and `--profile`, and ends quietly if a pipe is closed.
    """
    groups: dict[str, Any] = {}
    group_fields: dict[str, list[str]] = {}
    parameters: dict[str, inspect.Parameter] = {}
    for name, parameter in inspect.signature(function).parameters.items():
        annotation: Any = parameter.annotation
        if is_dataclass(parameter.annotation):
            fields = inspect.signature(annotation).parameters
            groups[name], group_fields[name] = annotation, list(fields)
            parameters.update(fields)
        else:
            parameters[name] = parameter
    for name, text in getattr(function, "help_defaults", {}).items():
        parameters[name] = _with_help_default(parameters[name], text)

    def command(**values: Any) -> Any:
        for name, group in groups.items():
            values[name] = group(**{key: values.pop(key) for key in group_fields[name]})
        with suppress(BrokenPipeError), values.get("running", Running()).applied():
            return function(**values)

    command.__signature__ = inspect.Signature(  # type: ignore[attr-defined]
        [parameter.replace(kind=inspect.Parameter.KEYWORD_ONLY) for parameter in parameters.values()]
    )
    command.__annotations__ = {name: parameter.annotation for name, parameter in parameters.items()}
    return command


def _with_help_default(parameter: inspect.Parameter, text: str) -> inspect.Parameter:
    """Return a copy of an option whose help ends with another default."""
    value_type, shared = get_args(parameter.annotation)
    declaration = copy(shared)
    declaration.help = f"{shared.help.partition(' Default: ')[0]} Default: {text}."
    return parameter.replace(annotation=Annotated[value_type, declaration])


def given(group: Any) -> dict[str, Any]:
    """Return the options of a group that the user set."""
    return {key: value for key, value in vars(group).items() if value is not None}


@dataclass(eq=False, repr=False)
class Running:
    """The options for the device, and for what is shown on stderr."""

    device: Annotated[
        str | None,
        option(
            "Device to run on: auto, gpu, cpu, numpy, or an index or part of a name from `detectpp devices`. "
            "Default: $DETECTPP_DEVICE, or else auto.",
            "--device",
            metavar="DEVICE",
            panel="Running",
        ),
    ] = None
    quiet: Annotated[bool, option("Print only errors on stderr.", "--quiet", "-q", panel="Running")] = False
    profile: Annotated[bool, option("Show the time of each stage on stderr.", "--profile", panel="Running")] = False

    @contextmanager
    def applied(self) -> Iterator[None]:
        """Apply `--quiet` and `--profile` while the command runs."""
        console.show_notes(self.quiet)
        with ExitStack() as stack:
            if self.profile:
                stack.enter_context(console.reporting(stack.enter_context(timing.profiling())))
            yield


def _filter(text: str, *names: str, metavar: str | None = None) -> Any:
    """Declare a filtering option, whose default the model decides."""
    return option(f"{text} Default: {MODEL_DEFAULT}.", *names, metavar=metavar, panel="Filtering", show_default=False)


@dataclass(eq=False, repr=False)
class Filtering:
    """The options for the score threshold, NMS and clipping."""

    score_threshold: Annotated[
        float | None, _filter("Score threshold: keep scores above it.", "--score", metavar="SCORE")
    ] = None
    iou_threshold: Annotated[
        float | None, _filter("IoU threshold of NMS: suppress overlaps above it.", "--iou", metavar="IOU")
    ] = None
    nms: Annotated[str | None, choice("NMS method", ALL_METHODS, "--nms", default=MODEL_DEFAULT, panel="Filtering")] = (
        None
    )
    overlap_measure: Annotated[
        str | None,
        choice(
            "Overlap measure of NMS, over the union or over the smaller box",
            MEASURES,
            default=MODEL_DEFAULT,
            panel="Filtering",
        ),
    ] = None
    agnostic: Annotated[
        bool | None, _filter("Run NMS across all classes, or within each class.", "--agnostic/--class-aware")
    ] = None
    sigma: Annotated[float | None, _filter("Sigma of --nms gaussian.", metavar="NUMBER")] = None
    beta: Annotated[float | None, _filter("Exponent of --nms diou.", metavar="NUMBER")] = None
    max_detections: Annotated[
        int | None, _filter("Maximum number of detections in an image, after NMS.", "--max-detections", metavar="N")
    ] = None
    clip: Annotated[bool | None, _filter("Clip upright boxes to the picture, after NMS.", "--clip/--no-clip")] = None


@dataclass(eq=False, repr=False)
class Space:
    """The options that say how the photo was resized to the network's input."""

    input_size: Annotated[
        str | None,
        option(
            f"Size of the network's input. Default: {MODEL_DEFAULT}, or inferred from the tensors.",
            metavar="WxH",
            panel="The picture",
        ),
    ] = None
    resize: Annotated[
        str | None,
        choice(
            "How the photo was resized to the input", RESIZES, "--resize", default=MODEL_DEFAULT, panel="The picture"
        ),
    ] = None
    resized_size: Annotated[
        str | None,
        option(
            "Size of the resized photo inside the input. Default: computed from --resize.",
            metavar="WxH",
            panel="The picture",
        ),
    ] = None

    def checked(self) -> dict[str, Any]:
        """Return the checked values by name. An option that was not given is None."""
        return {
            "input_size": self.input_size and checks.size("input_size", self.input_size),
            "resize": self.resize and checks.choice("resize", self.resize, RESIZES),
            "resized_size": self.resized_size and checks.size("resized_size", self.resized_size),
        }


@dataclass(eq=False, repr=False)
class Headerless:
    """The options that describe tensor files without a header."""

    shape: Annotated[
        list[str] | None,
        option(
            "Shape of a headerless or flat tensor, such as 1,84,8400. Repeat it for each tensor.",
            metavar="SHAPE",
            panel="Reading",
        ),
    ] = None
    dtype: Annotated[
        list[str] | None,
        option(
            "Data type of a headerless tensor, such as float16 or int8. Give one, or one for each --shape. "
            "Default: float32.",
            "--dtype",
            metavar="TYPE",
            panel="Reading",
        ),
    ] = None

    @property
    def forms(self) -> list[RawForm]:
        """Return the shape and type of each headerless tensor."""
        return raw_forms(self.shape or (), self.dtype or ())


Tensors = Annotated[list[str], argument("Tensor files such as .npy, folders of them, or - for stdin.", "TENSOR")]
TensorOutput = Annotated[str | None, option("Output .npy file. Default: stdout.", "--output", "-o", metavar="FILE")]


Overwrite = Annotated[
    bool, option("Replace labels, photos, crops or generated code that differ.", "--overwrite", panel="Output")
]
