"""Serves the fake engine to other processes, so that a command can be killed while its engine lives on."""

import threading
from contextlib import closing, suppress
from functools import partial
from multiprocessing.connection import Client, Listener

from orchestrator.errors import HermesError

_HUNG_UP = (EOFError, OSError)


class EngineServer:
    def __init__(self, engine):
        self._engine, self._listener = engine, Listener(family="AF_UNIX", backlog=128)
        self.address, self._is_open = self._listener.address, True
        self._accepting = _in_background(self._accept)

    def close(self):
        """The thread ends first. Left in accept(), it would take calls to the descriptor's next owner."""
        self._is_open = False
        with suppress(OSError):  # the thread may have ended already
            Client(self.address).close()
        self._accepting.join()

    def _accept(self):
        with self._listener:
            while self._is_open:
                _in_background(self._serve, self._listener.accept())

    def _serve(self, connection):
        """A connection carries one call. After `attach` it carries that container's streams."""
        with connection, suppress(*_HUNG_UP):
            method, arguments = connection.recv()
            try:
                result = getattr(self._engine, method)(*arguments)
            except HermesError as error:
                connection.send((type(error), (error.what, error.detail, error.fix)))
                return
            if method != "attach":
                connection.send((None, result))
                return
            with closing(result):
                connection.send((None, result.container))
                output = _in_background(_carry_output, result, connection)
                with closing(result), suppress(*_HUNG_UP):
                    for data in iter(connection.recv, None):
                        result.send(data)
                output.join()


class RemoteEngine:
    def __init__(self, address):
        self._address = address
        self.cluster = None

    def __getattr__(self, method):
        return partial(self._call, method)

    def attach(self, spec):
        connection = Client(self._address)
        return _Channel(connection, _ask(connection, "attach", (spec,)))

    def _call(self, method, *arguments):
        with Client(self._address) as connection:
            return _ask(connection, method, arguments)


class _Channel:
    def __init__(self, connection, container):
        self._connection, self.container = connection, container

    def send(self, data):
        self._connection.send(data)

    def receive(self):
        with suppress(*_HUNG_UP):
            return self._connection.recv()
        return None

    def close(self):
        with suppress(OSError):
            self._connection.send(None)


def _ask(connection, method, arguments):
    connection.send((method, arguments))
    error, result = connection.recv()
    if error:
        raise error(*result)
    return result


def _carry_output(channel, connection):
    with suppress(OSError):
        for piece in iter(channel.receive, None):
            connection.send(piece)
        connection.send(None)


def _in_background(action, *arguments):
    (thread := threading.Thread(target=action, args=arguments, daemon=True)).start()
    return thread
