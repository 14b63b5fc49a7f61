"""Writes to MLflow from a thread, so that a slow or dead server costs no time."""

import threading
from collections.abc import Callable
from contextlib import closing

from dstrain.base.messages import log
from dstrain.tracking.address import is_local
from dstrain.tracking.client import Client, describe_problem

INTERVAL_SECONDS = 10.0
# How long the end of a run waits: a local database always answers, a server may never.
_LOCAL_WAIT_SECONDS, _SERVER_WAIT_SECONDS = 120.0, 10.0


class Mirror:
    """Calls `send` now, every few seconds, and once more when it is closed."""

    def __init__(self, send: Callable[[Client], None]) -> None:
        self._send = send
        self._problem: str | None = None
        self._is_complete = False
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._keep_sending, daemon=True)
        self._thread.start()

    def close(self, seconds_left: float = float("inf")) -> None:
        self._closing.set()
        for_server = min(_SERVER_WAIT_SECONDS, max(seconds_left, 1.0))
        self._thread.join(_LOCAL_WAIT_SECONDS if is_local() else for_server)
        if not self._is_complete:
            log.warning(
                "MLflow lacks part of this run (%s). The run folder has it all; "
                "`dstrain mirror` sends it later.",
                self._problem or "no answer",
            )

    def _keep_sending(self) -> None:
        with closing(Client()) as client:
            while not self._closing.is_set():
                self._try_sending(client)
                self._closing.wait(INTERVAL_SECONDS)
            self._is_complete = self._try_sending(client)

    def _try_sending(self, client: Client) -> bool:
        try:
            self._send(client)
        except Exception as error:  # Whatever MLflow raises, the work goes on.
            problem = describe_problem(error)
            if self._problem is None and not self._closing.is_set():
                log.warning("Cannot write to MLflow (%s). dstrain keeps trying.", problem)
            self._problem = problem
            return False
        return True
