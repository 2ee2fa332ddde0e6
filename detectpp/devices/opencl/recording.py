"""An operation's commands, recorded once, so that a repeat with other arrays needs only to enqueue them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import pyopencl as cl

MOST_SCRATCH_BYTES = 2**22
"""A recording holds on to its scratch memory. Work that needs more is long beside its launches."""


@dataclass(slots=True)
class Kernel:
    """A built kernel. Calling it with a queue, the global and local sizes and its arguments enqueues it.

    The call returns its event.
    """

    compiled: Any
    choose: Callable[[Mapping[str, Any]], tuple[Any, ...]]  # picks its arguments, in order
    group: int
    last_command: object = None  # the recorded command whose arguments the driver still holds

    def __call__(self, *arguments: Any) -> Any:
        self.last_command = None
        return self.compiled(*arguments)


_FIRST_KERNEL_ARGUMENT = 3


class _Command(NamedTuple):
    function: Callable[..., Any]
    arguments: list[Any]
    slots: list[tuple[int, int]]  # an argument's place, and the number of the buffer that goes there


class Recording:
    """The commands of one operation, with a slot wherever one of the call's buffers goes."""

    def __init__(self, memories: Sequence[Any]) -> None:
        """`memories` are the buffers that differ from call to call. None stands for one that is absent."""
        self._numbers = {id(memory): at for at, memory in enumerate(memories) if memory is not None}
        self._commands: list[_Command] = []
        self.scratch_bytes = 0
        self.is_valid = len(self._numbers) == sum(memory is not None for memory in memories)  # none is there twice

    def add(self, function: Callable[..., Any], arguments: Sequence[Any]) -> None:
        """Append a command: a function that enqueues work, and its arguments."""
        slots = [(place, self._numbers[id(each)]) for place, each in enumerate(arguments) if id(each) in self._numbers]
        fixed = [None if id(each) in self._numbers else each for each in arguments]
        self._commands.append(_Command(function, fixed, slots))

    def play(self, memories: Sequence[Any]) -> None:
        """Enqueue the commands again, with these buffers."""
        for command in self._commands:
            function, fixed, slots = command
            if type(function) is Kernel and function.last_command is command:  # only the buffers need setting
                for place, number in slots:
                    function.compiled.set_arg(place - _FIRST_KERNEL_ARGUMENT, memories[number])
                cl.enqueue_nd_range_kernel(fixed[0], function.compiled, fixed[1], fixed[2])
                continue
            arguments = fixed.copy()
            for place, number in slots:
                arguments[place] = memories[number]
            function(*arguments)
            if type(function) is Kernel:
                function.last_command = command
