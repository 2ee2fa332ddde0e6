"""Options that several commands share. A group of them is a dataclass, which a command takes as one parameter."""

import inspect
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, is_dataclass
from typing import Annotated, Any

import typer

from detectpp.cli import console
from detectpp.core import checks, timing
from detectpp.core.geometry import RESIZES
from detectpp.io.tensors.headerless import RawForm, raw_forms
from detectpp.ops.nms import ALL_METHODS, MEASURES


def option(text: str, *names: str, metavar: str | None = None, panel: str | None = None, **more: Any) -> Any:
    return typer.Option(*names, help=text, metavar=metavar or " ", rich_help_panel=panel, **more)


def choice(text: str, choices: tuple[str, ...], *names: str, panel: str | None = None) -> Any:
    """An option that is one of some words, which the library checks."""
    listed = f"{', '.join(choices[:-1])} or {choices[-1]}"
    return option(f"{text}: {listed}.", *names, metavar="WORD", panel=panel, autocompletion=lambda: list(choices))


def argument(text: str, metavar: str) -> Any:
    return typer.Argument(help=text, metavar=metavar, show_default=False)


def as_command(function: Callable[..., Any]) -> Callable[..., Any]:
    """The function with each group's fields as its own parameters, run under `Running`'s options."""
    parameters = inspect.signature(function).parameters.values()
    groups: dict[str, Any] = {one.name: one.annotation for one in parameters if is_dataclass(one.annotation)}
    members = {name: inspect.signature(group).parameters for name, group in groups.items()}

    def command(**values: Any) -> Any:
        for name, group in groups.items():
            values[name] = group(**{key: values.pop(key) for key in members[name]})
        with suppress(BrokenPipeError), values.get("running", Running()).applied():
            return function(**values)

    flat = [each for one in parameters for each in members.get(one.name, {"": one}).values()]
    command.__signature__ = inspect.Signature(  # type: ignore[attr-defined]
        [one.replace(kind=inspect.Parameter.KEYWORD_ONLY) for one in flat]
    )
    command.__annotations__ = {one.name: one.annotation for one in flat}
    return command


def given(group: Any) -> dict[str, Any]:
    """The options of a group that were set."""
    return {key: value for key, value in vars(group).items() if value is not None}


@dataclass(eq=False, repr=False)
class Running:
    device: Annotated[
        str | None,
        option(
            "auto (the default), gpu, cpu, numpy, or an index or part of a name from `detectpp devices`. "
            "Or set DETECTPP_DEVICE.",
            "--device",
            metavar="DEVICE",
            panel="Running",
        ),
    ] = None
    quiet: Annotated[bool, option("Say nothing on stderr but errors.", "--quiet", "-q", panel="Running")] = False
    profile: Annotated[bool, option("Show the time of each stage on stderr.", "--profile", panel="Running")] = False

    @contextmanager
    def applied(self) -> Iterator[None]:
        console.show_notes(self.quiet)
        with ExitStack() as stack:
            if self.profile:
                stack.enter_context(console.reporting(stack.enter_context(timing.profiling())))
            yield


def _filter(text: str, *names: str, metavar: str | None = None) -> Any:
    return option(text, *names, metavar=metavar, panel="Filtering", show_default=False)


@dataclass(eq=False, repr=False)
class Filtering:
    score_threshold: Annotated[float | None, _filter("Keep scores above this.", "--score", metavar="0.25")] = None
    iou_threshold: Annotated[float | None, _filter("Suppress overlaps above this.", "--iou", metavar="0.45")] = None
    nms: Annotated[str | None, choice("How to suppress", ALL_METHODS, "--nms", panel="Filtering")] = None
    overlap_measure: Annotated[
        str | None, choice("Intersection over the union, or over the smaller box", MEASURES, panel="Filtering")
    ] = None
    agnostic: Annotated[bool | None, _filter("Suppress across classes.", "--agnostic/--class-aware")] = None
    sigma: Annotated[float | None, _filter("The width of gaussian NMS.", metavar="0.5")] = None
    beta: Annotated[float | None, _filter("The exponent of diou NMS.", metavar="0.6")] = None
    max_detections: Annotated[
        int | None, _filter("Keep the best N of each image.", "--max-detections", metavar="N")
    ] = None
    clip: Annotated[bool | None, _filter("Clip upright boxes to the picture, after NMS.", "--clip/--no-clip")] = None


@dataclass(eq=False, repr=False)
class Space:
    """How the picture became the network's input."""

    input_size: Annotated[
        str | None, option("The size of the network's input.", metavar="WxH", panel="The picture")
    ] = None
    resize: Annotated[
        str | None, choice("How the photo became the input", RESIZES, "--resize", panel="The picture")
    ] = None
    resized_size: Annotated[
        str | None, option("The photo's size inside the input, if you chose it.", metavar="WxH", panel="The picture")
    ] = None

    def checked(self) -> dict[str, Any]:
        return {
            "input_size": self.input_size and checks.size("input_size", self.input_size),
            "resize": self.resize and checks.choice("resize", self.resize, RESIZES),
            "resized_size": self.resized_size and checks.size("resized_size", self.resized_size),
        }


@dataclass(eq=False, repr=False)
class Headerless:
    shape: Annotated[
        list[str] | None,
        option("The shape of a headerless or flat tensor; once for each.", metavar="1,84,8400", panel="Reading"),
    ] = None
    dtype: Annotated[
        list[str] | None,
        option("Its type, such as float16 or int8.", "--dtype", metavar="float32", panel="Reading"),
    ] = None

    @property
    def forms(self) -> list[RawForm]:
        return raw_forms(self.shape or (), self.dtype or ())


Tensors = Annotated[list[str], argument("Files such as .npy, folders of them, or - for a pipe.", "TENSOR")]
TensorOutput = Annotated[str | None, option("A .npy file, in place of stdout.", "--output", "-o", metavar="FILE")]


Overwrite = Annotated[
    bool, option("Replace label files or crops that differ from the new ones.", "--overwrite", panel="Output")
]
