# Paths, messages and subprocess calls that all the scripts share.
# SPDX-License-Identifier: LGPL-2.1-or-later

from __future__ import annotations

import os
import re
import shlex
import signal
import subprocess
import sys
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import NoReturn

ROOT = Path(__file__).resolve().parents[2]
REQUIREMENTS = ROOT / "scripts" / "requirements"


class Failure(Exception):
    """A problem that is explained to the user without a traceback."""


def say(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def run(*command: str | Path, env: Mapping[str, str] | None = None) -> None:
    """Runs a set-up step. Standard input and output are left to the user's own command."""
    _call(command, env, sys.stderr.fileno())


def output(*command: str | Path, env: Mapping[str, str] | None = None) -> str:
    return os.fsdecode(_call(command, env, subprocess.PIPE))


def succeeds(*command: str | Path) -> bool:
    try:
        done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True)
    except OSError:
        return False
    return done.returncode == 0


def prepend(name: str, folders: Iterable[str | Path]) -> None:
    """Puts folders at the front of a search path in this process's environment."""
    entries = [*map(str, folders), *os.environ.get(name, "").split(os.pathsep)]
    # An empty entry would mean the current folder.
    if path := os.pathsep.join(dict.fromkeys(filter(None, entries))):
        os.environ[name] = path


def meson_search_paths(build: Path) -> dict[str, list[str]]:
    """What `meson devenv` adds to each search path."""
    dump = output("meson", "devenv", "-C", build, "--dump", "--dump-format=sh")
    return {
        name: [entry for entry in text.split(os.pathsep) if entry != f"${name}"]
        for name, text in re.findall(r'^(\w+)="(.*)"$', dump, re.M)
        if name.endswith("PATH")
    }


def become(command: list[str]) -> NoReturn:
    """Replaces this process, so that signals and the exit status are the command's own."""
    # Python ignores SIGPIPE, and the command would inherit that.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    try:
        os.execvp(command[0], command)
    except OSError as error:
        say(f"{command[0]}: {error.strerror}")
        sys.exit(127)


def exit_with(main: Callable[[], int]) -> NoReturn:
    try:
        sys.exit(main())
    except Failure as failure:
        sys.exit(f"error: {failure}")
    except KeyboardInterrupt:
        sys.exit(130)


def _call(command: Iterable[str | Path], env: Mapping[str, str] | None, stdout: int) -> bytes:
    words = [str(word) for word in command]
    try:
        done = subprocess.run(words, stdin=subprocess.DEVNULL, stdout=stdout, env=env)
    except OSError as error:
        raise Failure(f"cannot run {words[0]}: {error.strerror}") from error
    if done.returncode:
        printed = os.fsdecode(done.stdout or b"")
        raise Failure(f"`{shlex.join(words)}` ended with status {done.returncode}\n{printed}")
    return done.stdout
