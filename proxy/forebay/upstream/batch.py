"""Gathers the work of one turn of the event loop, so that each socket is written once."""

from asyncio import AbstractEventLoop
from typing import final


class Job:
    def __init__(self) -> None:
        self.queued = False

    def run(self) -> None:
        raise NotImplementedError


@final
class Batch:
    def __init__(self, loop: AbstractEventLoop, delay: float = 0.0) -> None:
        self._loop = loop
        self._delay = delay
        self._jobs: list[Job] = []
        self._will_run = False

    def add(self, job: Job) -> None:
        if job.queued:
            return
        job.queued = True
        self._jobs.append(job)
        if not self._will_run:
            self._will_run = True
            self._loop.call_later(self._delay, self.run)

    def promise_run(self) -> None:
        """The caller is about to call `run` itself, which spares the loop a turn."""
        self._will_run = True

    def run(self) -> None:
        self._will_run = False
        jobs = self._jobs
        if not jobs:
            return
        self._jobs = []
        for job in jobs:
            job.queued = False
            try:
                job.run()
            except Exception as error:  # one client's fault must not strand the others
                self._loop.call_exception_handler({"message": "job failed", "exception": error})
