"""The harness's end of an actor: starts it, sends it commands and reads its notes."""

import sys
from multiprocessing.connection import Pipe, wait

from tests.support.processes import Process

PATIENCE = 180


class SampleFailed(Exception):
    """A sample gave no figure that could be trusted."""


class Remote(Process):
    def __init__(self, system, url, *, log, env=None):
        self._commands, commands = Pipe()
        self._notes, notes = Pipe(duplex=False)
        with commands, notes:
            ends = [commands.fileno(), notes.fileno()]
            command = [sys.executable, "-m", "tests.benchmarks.actor", system, url, *ends]
            super().__init__(command, log=log, cwd=log.parent, pass_fds=ends, env=env)

    def send(self, name, /, *arguments, **options):
        """Give a command, whose result is left for `answer`."""
        self._commands.send((name, arguments, options))

    @property
    def has_answer(self):
        return self._commands.poll()

    def answer(self):
        return _receive({self._commands: self})

    def ask(self, name, /, *arguments, **options):
        self.send(name, *arguments, **options)
        return self.answer()


def next_note(*remotes):
    """What a job in any of these processes reports next."""
    return _receive({remote._notes: remote for remote in remotes})


def _receive(owners):
    if not (ready := wait(owners, PATIENCE)):
        output = "".join(remote.output for remote in owners.values())
        raise SampleFailed(f"Nothing happened for {PATIENCE} s.\n{output}")
    try:
        return ready[0].recv()
    except (EOFError, ConnectionError):
        raise SampleFailed(f"A process ended early.\n{owners[ready[0]].output}") from None
