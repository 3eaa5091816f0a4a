"""A loopback relay in front of a server, which can hold, delay, swallow or cut what passes."""

import socket
import threading
import time
from contextlib import suppress

from support.servers import Closing, free_port


class Passage:
    """One relayed connection."""

    def __init__(self, near, far, before_sending):
        self._before_sending = before_sending
        self.sent = b""  # the start of what the sidecar sent
        self.replies_flow = threading.Event()
        self.replies_flow.set()
        self.closed = False
        self.delay = 0.0  # seconds for each piece, either way
        self.blackholed = False  # for good: nothing passes, not even the end of the stream
        self._ended = threading.Event()
        self._sockets = (near, far)

    def start(self):
        near, far = self._sockets
        for source, target in ((near, far), (far, near)):
            source.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            pump = threading.Thread(target=self._pump, args=(source, target), daemon=True)
            pump.start()

    def _pump(self, source, target):
        is_reply = source is self._sockets[1]
        with suppress(OSError):
            while data := source.recv(1 << 16):
                if is_reply:
                    self.replies_flow.wait()
                else:
                    self.sent += data if len(self.sent) < 4096 else b""
                    self._before_sending(data)
                if self.delay:
                    time.sleep(self.delay)
                if not self.blackholed:
                    target.sendall(data)
        if is_reply and self.blackholed and not self.closed:
            self._ended.wait()
        self.cut()
        source.close()

    def cut(self):
        self.closed = True
        self._ended.set()
        for end in self._sockets:
            with suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)
        self.replies_flow.set()


class Relay(Closing):
    """Changing `target` has the effect of pointing a name or a Service at another server."""

    def __init__(self, target, port=None):
        self.target = target
        self.port = port or free_port()
        self.url = f"redis://127.0.0.1:{self.port}"
        self.before_sending = lambda commands: None  # may block, to hold them up
        self._passages = []
        self._listener = socket.create_server(("127.0.0.1", self.port))
        threading.Thread(target=self._accept, daemon=True).start()

    def _accept(self):
        with suppress(OSError):
            while True:
                near, _ = self._listener.accept()
                try:
                    far = socket.create_connection(("127.0.0.1", self.target))
                except OSError:
                    near.close()
                else:
                    passage = Passage(near, far, self.before_sending)
                    self._passages = [*self.passages(), passage]
                    passage.start()

    def passages(self, tracking=None):
        return [
            passage
            for passage in self._passages
            if not passage.closed and tracking in (None, b"\r\nTRACKING\r\n" in passage.sent)
        ]

    def hold(self, tracking=None):
        held = self.passages(tracking)
        assert held
        for passage in held:
            passage.replies_flow.clear()

    def release(self):
        for passage in self.passages():
            passage.replies_flow.set()

    def cut(self, tracking=None):
        for passage in self.passages(tracking):
            passage.cut()

    def close(self):
        with suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()
        self.cut()
