"""A tuner that stays up between layers, for a program that meets them one by one."""

import contextlib
import fcntl
import subprocess
import threading
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from convtune._commands import failure, flags_of
from convtune._core import Error, InputError
from convtune._installation import PROGRAM, program_environment

_IDLE_SECONDS = 5  # then it ends, since its context takes some hundred MB of the GPU


class CannotStart(Error):
    """Whatever the layer."""


@contextlib.contextmanager
def turn_to_tune(db: Path) -> Iterator[None]:
    """Threads and processes take turns, so that the later ones find their layers tuned."""
    with contextlib.ExitStack() as stack:
        try:
            db.parent.mkdir(parents=True, exist_ok=True)
            fcntl.flock(
                file := stack.enter_context(db.with_name(f".{db.name}-turn").open("a")), fcntl.LOCK_EX
            )
        except OSError as error:
            raise InputError(f"cannot write beside {db}: {error.strerror}.") from error
        stack.callback(fcntl.flock, file, fcntl.LOCK_UN)  # closing is not enough after a fork
        yield


class Tuner:
    """The program's command `tune-on-demand`. Safe from any number of threads."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._process: subprocess.Popen[str] | None = None
        self._idle: threading.Timer | None = None

    def tune(self, specs: Iterable[str], guesses: Iterable[str], options: Mapping[str, object]) -> list[str]:
        """Takes the specs that may come next and the keywords of `tune`. Returns what the program said."""
        with self._lock:
            command = [str(PROGRAM), "tune-on-demand", *flags_of(options)]
            if self._process is None or self._process.args != command or self._process.poll() is not None:
                self._start(command)
            if self._idle:
                self._idle.cancel()
            log = self._answer(";".join(specs) + "\t" + ";".join(guesses) + "\n")
            self._idle = threading.Timer(_IDLE_SECONDS, self.stop)
            self._idle.daemon = True
            self._idle.start()
            return log

    def stop(self) -> None:
        with self._lock:
            if self._process:
                # A forked child may hold the pipe too, so that closing it would say nothing.
                self._process.communicate("\n")
                self._process = None

    def _start(self, command: list[str]) -> None:
        self.stop()
        try:
            self._process = subprocess.Popen(
                command,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                env=program_environment(),
                encoding="utf-8",
                errors="backslashreplace",
                start_new_session=True,  # a Ctrl-C that the user's program survives is not meant for it
            )
            self._answer("")
        except (OSError, Error) as error:
            raise CannotStart(str(error)) from error

    def _answer(self, request: str) -> list[str]:
        process: Any = self._process
        log: list[str] = []
        try:
            with contextlib.suppress(BrokenPipeError):  # its last words say why
                print(request, end="", file=process.stdin, flush=True)
            for line in process.stdout:
                if line == "ready\n":
                    return log
                log.append(line)
        except BaseException:
            process.kill()  # each trial is stored as it ends
            self.stop()
            raise
        self.stop()
        raise failure(process.returncode, log)
