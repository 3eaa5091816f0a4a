"""A first-in, first-out queue that is threaded through its requests, so it allocates nothing."""

from typing import final

from forebay.upstream.request import Request


@final
class RequestQueue:
    def __init__(self) -> None:
        self.first: Request | None = None
        self.last: Request | None = None

    def append(self, request: Request) -> None:
        last = self.last
        if last is None:
            self.first = request
        else:
            last.behind = request
        self.last = request

    def take_over(self, other: "RequestQueue") -> None:
        if other.first is not None:
            self.append(other.first)
            self.last = other.last
            other.first = other.last = None

    def pop(self) -> Request:
        request = self.first
        assert request is not None
        self.first = request.behind
        request.behind = None
        if self.first is None:
            self.last = None
        return request
