"""A client that shows the exact bytes. It frames replies without Forebay's code."""

import select
import socket

import hiredis


def pack(*words):
    return hiredis.pack_command(words)


class Wire:
    def __init__(self, port, protocol=2, tls=None):
        self.socket = socket.create_connection(("127.0.0.1", port), timeout=30)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_hostname="127.0.0.1")
        self._buffer = bytearray()
        if protocol == 3:
            assert self.call("HELLO 3").startswith(b"%")

    def send(self, *commands):
        """Each command is a string of words, or a sequence of them."""
        words = (each.split() if isinstance(each, str) else each for each in commands)
        self.socket.sendall(b"".join(pack(*each) for each in words))

    def call(self, command):
        self.send(command)
        return self.read()

    def pipeline(self, *commands):
        self.send(*commands)
        return [self.read() for _ in commands]

    def read(self):
        line = self._line()
        kind, count = line[:1], line[1:-2]
        if kind in b"$=!" and count != b"-1":
            return line + self.take(int(count) + 2)
        if kind in b"*~>%|":
            elements = int(count) * (2 if kind in b"%|" else 1) + (kind == b"|")
            return line + b"".join(self.read() for _ in range(elements))
        return line

    def read_to_end(self):
        try:
            while True:
                self._receive()
        except (EOFError, ConnectionResetError):
            return self.take(len(self._buffer))

    def has_input(self):
        return bool(self._buffer or select.select([self.socket], [], [], 0)[0])

    def close(self):
        self.socket.close()

    def _line(self):
        while (end := self._buffer.find(b"\r\n")) < 0:
            self._receive()
        return self.take(end + 2)

    def take(self, size):
        while len(self._buffer) < size:
            self._receive()
        taken = bytes(self._buffer[:size])
        del self._buffer[:size]
        return taken

    def _receive(self):
        data = self.socket.recv(1 << 18)
        if not data:
            raise EOFError
        self._buffer += data


def bulk(value):
    value = value if isinstance(value, bytes) else str(value).encode()
    return b"$%d\r\n%b\r\n" % (len(value), value)


def decode(reply):
    reader = hiredis.Reader()
    reader.feed(reply)
    return reader.gets()


OK = b"+OK\r\n"
NIL = b"$-1\r\n"
QUEUED = b"+QUEUED\r\n"
