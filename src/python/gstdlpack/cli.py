# SPDX-License-Identifier: LGPL-2.1-or-later
"""The gst-dlpack command: runs models over files, folders or cameras."""

from __future__ import annotations

import argparse
import collections
import contextlib
import ctypes
import os
import signal
import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from types import FrameType
from typing import TypeAlias

from . import _check, _inputs, _launch, _native, _options, _outputs, _plan, _resume
from ._command import Command, abandon, counted
from ._errors import Error, PipelineWarning
from ._inference import Inference
from ._inputs import Input
from ._lines import Lines
from ._messages import FAILED, MISUSED, SIGNALLED, Translator, say
from ._options import parser
from ._parts import Job
from ._plan import Plan
from ._service import Service
from ._snapshots import Snapshots

__all__ = ["main", "parser"]

_Handler: TypeAlias = Callable[[int, FrameType | None], None] | int
_Runs: TypeAlias = list[tuple[Inference, list[Input]]]

_M_ARENA_MAX, _MOST_ARENAS = -8, 4

# Each takes the rest of the command line as its own.
_OTHER_JOBS: dict[str, Callable[[list[str]], int]] = {
    "--check": _check.main,
    "--launch": _launch.main,
    "--inspect": _launch.inspect,
}


def _find_lines_file(arguments: argparse.Namespace) -> Path | None:
    is_path = arguments.output not in (None, "-") and not _inputs.is_uri(arguments.output)
    return Path(arguments.output) if is_path else None


def _name_videos(plan: Plan) -> dict[Input, Path]:
    """Raises if any output may not be written."""
    arguments, inputs = plan.arguments, [*plan.jobs]
    videos = _outputs.name_videos(inputs, Path(arguments.video)) if arguments.video else {}
    lines = [*filter(None, [_find_lines_file(arguments)])]
    if lines and lines[0] in videos.values():
        raise ValueError("--output and --video name the same file. Give each its own.")
    stated = [arguments.properties, *arguments.later_models]
    stated += [table.own.properties for table in arguments.tables]
    side_files = [each.get(name) for each in stated for name in _resume.FILES]
    side_files += [arguments.list, arguments.config]
    needed = [each.path for each in inputs if each.path]
    needed += [Path(name) for name in side_files if name and os.path.exists(name)]
    _outputs.check_free([*lines, *videos.values()], needed, arguments.overwrite or arguments.resume)
    _outputs.check_encoders(videos.values())
    return videos


def _load(plan: Plan, videos: dict[Input, Path], stack: contextlib.ExitStack) -> _Runs:
    """The inputs by the end of their pipeline. Pictures come first, since cameras never finish."""
    groups = collections.defaultdict(list)
    for each in sorted(videos, key=lambda each: not _outputs.is_picture(videos[each])):
        groups[_outputs.encoder(videos[each])].append(each)
    return [
        (stack.enter_context(contextlib.closing(_plan.load(plan, videos.get(some[0])))), some)
        for some in groups.values() or [[*plan.jobs]]
    ]


@contextlib.contextmanager
def _on_signals(handler: _Handler, on_hangup: _Handler | None = None) -> Iterator[None]:
    handlers = {signal.SIGINT: handler, signal.SIGTERM: handler}
    # Under nohup it is ignored.
    if on_hangup or signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:
        handlers[signal.SIGHUP] = on_hangup or handler
    previous = {number: signal.signal(number, each) for number, each in handlers.items()}
    try:
        yield
    finally:
        for each, earlier in previous.items():
            signal.signal(each, earlier)


def _work(command: Command, runs: _Runs, jobs: dict[Input, Job], service: Service | None) -> None:
    def on_signal(number: int, frame: FrameType | None) -> None:
        command.signal = number
        # When a terminal closes, both it and the shell send one.
        if number != signal.SIGHUP:
            signal.signal(number, signal.SIG_DFL)

    signals = _on_signals(on_signal, service.on_hangup if service else None)
    with contextlib.closing(command), signals, warnings.catch_warnings():
        warnings.simplefilter("always", PipelineWarning)
        warnings.showwarning = command.warn  # type: ignore[assignment]
        for inference, inputs in runs:
            some = [jobs[each] for each in inputs if each in jobs]
            if service:
                service.run(command, inference, some)
            else:
                command.run(inference, some)
        command.flush()


def _conclude(command: Command) -> int:
    error = command.lines.error
    if isinstance(error, BrokenPipeError):
        return SIGNALLED + signal.SIGPIPE
    if error:
        say(
            f"error: Cannot write the JSON lines: {error}."
            if isinstance(error, OSError)
            else f"error: {command.translate.hide(str(error))}"
        )
    for words in command.last_words():
        say(words)
    # A signal is a service's usual end, and must not hide that events were lost.
    if isinstance(error, Error) or command.lines.n_unsaved:
        return FAILED
    if command.signal:
        return SIGNALLED + command.signal
    return FAILED if command.failed or error else 0


def _finish(
    command: Command,
    runs: _Runs,
    jobs: dict[Input, Job],
    service: Service | None,
    output: _outputs.Output | None,
) -> int:
    try:
        _work(command, runs, jobs, service)
        has_results = command.done or any(job.frames for job in jobs.values())
        if output and command.has_read_all and has_results and not command.lines.error:
            complete, output = output, None
            complete.complete()
    except OSError as error:
        command.lines.error = error
    finally:
        if output:
            abandon(output)
    return _conclude(command)


def _find_jobs(
    plan: Plan, videos: dict[Input, Path], journal: _resume.Journal | None
) -> dict[Input, Job]:
    arguments, jobs = plan.arguments, plan.jobs
    if arguments.resume:
        has_gaps = any(job.only != "all" for job in jobs.values())
        starts_again = bool(videos) or plan.settings.tracker is not None or has_gaps
        path = _find_lines_file(arguments)
        earlier = _resume.EarlierRun(path, videos, journal, arguments.overwrite, starts_again)
        jobs = earlier.take_up(jobs)
        n_finished = len(plan.jobs) - len(jobs)
        say(f"going on, with {n_finished:,} of {counted(len(plan.jobs), 'input')} finished.")
    return jobs


def _open_lines(arguments: argparse.Namespace) -> Lines:
    """All but the file that they go to."""
    publisher = snapshots = None
    if _inputs.is_uri(arguments.output or ""):
        publisher = _native.Publisher.new(os.fsencode(arguments.output))
    if arguments.snapshots:
        most_bytes = (arguments.snapshots_max_size or _options.SNAPSHOTS_MEGABYTES) * 1e6
        snapshots = Snapshots(Path(arguments.snapshots), most_bytes)
    # Other programs may take each line for a frame's.
    tells_states = arguments.config or arguments.only or "zones" in arguments.properties
    return Lines(publisher, snapshots, bool(tells_states or publisher))


def _make_command(
    plan: Plan, videos: dict[Input, Path], translate: Translator, stack: contextlib.ExitStack
) -> Command:
    arguments, metrics = plan.arguments, None
    if arguments.metrics:
        from ._metrics import Metrics

        metrics = stack.enter_context(contextlib.closing(Metrics(*arguments.metrics)))
        say(f"serving {metrics.address}")
    lines = stack.enter_context(contextlib.closing(_open_lines(arguments)))
    return Command(plan.jobs, videos, lines, translate, arguments, metrics)


def _limit_arenas() -> None:
    """Cameras that come back have new threads, and glibc spreads threads over eight arenas a core.

    Each comes to keep freed memory of its own, even after malloc_trim(). A fixed threshold for
    mmap() would prevent that too, but makes software decoding slower.
    glibc settles its limit at the ninth arena, so this comes before the models' threads.
    """
    if "MALLOC_ARENA_MAX" not in os.environ:
        with contextlib.suppress(AttributeError):  # Only glibc has it.
            ctypes.CDLL(None).mallopt(_M_ARENA_MAX, _MOST_ARENAS)


def _run(typed: argparse.Namespace, translate: Translator, stack: contextlib.ExitStack) -> int:
    service = stack.enter_context(contextlib.closing(Service(typed))) if typed.config else None
    # Until files are written there is nothing to complete, and loading a model can take long.
    stack.enter_context(_on_signals(signal.SIG_DFL, service.on_hangup if service else None))
    plan = _plan.make(typed, translate)
    arguments = plan.arguments
    if service or any(each.path is None for each in plan.jobs):
        _limit_arenas()
    to_stdout = arguments.output == "-" or not (arguments.output or arguments.video)
    if sys.stdout is None and (to_stdout or arguments.output in ("/dev/stdout", "/dev/fd/1")):
        raise ValueError("Standard output is closed. Give --output a file for the JSON lines.")
    # What a Python model prints must not get among the lines.
    stack.enter_context(contextlib.redirect_stdout(sys.stderr))
    videos, path = _name_videos(plan), _find_lines_file(arguments)
    journal = _resume.make_journal(plan.arguments, path, plan.tables)
    if service:
        service.begin(plan)
    runs = _load(plan, videos, stack)
    command = _make_command(plan, videos, translate, stack)

    jobs = _find_jobs(plan, videos, journal)
    output = _outputs.Output(path, arguments.overwrite, append=arguments.resume) if path else None
    if output:
        _resume.lock(output.descriptor, output.partial)
    if journal:
        journal.begin()
        stack.enter_context(contextlib.closing(journal))
    for warning in plan.warnings:
        say(f"warning: {warning}")
    if plan.passed_over:
        say(
            f"passed over {counted(len(plan.passed_over), 'file')} that a folder has beside its"
            f" videos and pictures, such as '{plan.passed_over[0]}'."
        )
    progress = arguments.progress
    if progress or (progress is None and os.isatty(2) and not (to_stdout and os.isatty(1))):
        command.show_progress()
    command.done, command.journal = {each.name for each in plan.jobs.keys() - jobs.keys()}, journal
    command.lines.descriptor = output.descriptor if output else 1 if to_stdout else None
    return _finish(command, runs, jobs, service, output)


def _fill_standard_streams() -> None:
    """The next file to be opened would take a closed one's number, and with it its messages."""
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
        pass
    os.close(descriptor)
    sys.stderr = sys.stderr or open(2, "w", errors="backslashreplace", closefd=False)  # noqa: SIM115


def main(words: Sequence[str] | None = None) -> int:
    """Returns the exit status. Call it from the main thread."""
    _fill_standard_streams()
    words = sys.argv[1:] if words is None else words
    if words and words[0] in _OTHER_JOBS:
        return _OTHER_JOBS[words[0]]([*words[1:]])
    translate = Translator(_options.by_property())
    with contextlib.ExitStack() as stack:
        try:
            return _run(_options.parse(words), translate, stack)
        except _options.Misuse as error:
            say(f"error: {error}. See gst-dlpack --help.")
        except (Error, OSError, ValueError) as error:
            say(f"error: {translate(str(error))}")
        return MISUSED
