"""A gRPC client at the level of frames, which can send part of a request and stop."""

import socket
import struct
from collections import defaultdict
from contextlib import suppress

from h2 import events
from h2.config import H2Configuration
from h2.connection import H2Connection

from tests.support.server import PATIENCE

_PREFIX = struct.Struct(">BI")


class Http2:
    def __init__(self, address):
        host, _, port = address.rpartition(":")
        self._socket = socket.create_connection((host, port), PATIENCE)
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
        self._http = H2Connection(H2Configuration(header_encoding="latin-1"))
        self._http.initiate_connection()
        self._trailers, self._bodies = {}, defaultdict(bytes)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._socket.close()

    def begin(self, path, headers, size=None):
        call = self._http.get_next_available_stream_id()
        target = {":method": "POST", ":scheme": "http", ":authority": "localhost", ":path": path}
        headers = target | {"content-type": "application/grpc", "te": "trailers"} | headers
        self._http.send_headers(call, list(headers.items()))
        if size:
            self.announce(call, size)
        return call

    def announce(self, call, size):
        self._write(call, _PREFIX.pack(0, size))

    def send_message(self, call, data, *, is_compressed=False):
        self._write(call, _PREFIX.pack(is_compressed, len(data)) + data)

    def send(self, call, size):
        self._write(call, bytes(size))

    def wait_until_read(self, calls):
        """A call gets no more than its first window until the server has asked for its request."""
        for call in calls:
            self.send(call, 2 * self._http.remote_settings.initial_window_size)

    def statuses(self, calls):
        """The trailers of those that have ended."""
        self._socket.setblocking(False)
        with suppress(BlockingIOError):
            self._read()
        self._socket.settimeout(PATIENCE)
        self._flush()
        return {call: self._trailers[call] for call in calls if call in self._trailers}

    def messages(self, call):
        body = self._bodies[call]
        while body:
            end = _PREFIX.size + _PREFIX.unpack_from(body)[1]
            yield body[_PREFIX.size : end]
            body = body[end:]

    def _write(self, call, data):
        data = memoryview(data)
        while data and call not in self._trailers:
            if room := min(self._http.local_flow_control_window(call), self._http.max_outbound_frame_size):
                self._http.send_data(call, data[:room])
                data = data[room:]
            else:
                self._read()
            self._flush()

    def _flush(self):
        self._socket.sendall(self._http.data_to_send())

    def _read(self):
        data = self._socket.recv(1 << 20)
        assert data, "the server hung up"
        for event in self._http.receive_data(data):
            if isinstance(event, events.DataReceived):
                self._bodies[event.stream_id] += event.data
            elif isinstance(event, events.ResponseReceived | events.TrailersReceived) and event.stream_ended:
                self._trailers[event.stream_id] = dict(event.headers)
