"""HTTP/2 by hand, for callers and servers that misbehave."""

import socket
import ssl

import h2.config
import h2.connection
import h2.events

from harness import WAIT_LIMIT_S


def frame(payload):
    return b"\0" + len(payload).to_bytes(4, "big") + payload


def dial(address):
    host, _, port = address.rpartition(":")
    return socket.create_connection((host, int(port)), WAIT_LIMIT_S)


def client_context(directory):
    context = ssl.create_default_context(cafile=directory / "ca.crt")
    context.load_cert_chain(directory / "tls.crt", directory / "tls.key")
    context.set_alpn_protocols(["h2"])
    return context


def read_to_end(connection):
    """Returns all that comes until the other side closes."""
    received = b""
    with connection:
        try:
            while more := connection.recv(65536):
                received += more
        except ConnectionResetError:
            pass
    return received


class Peer:
    def __init__(self, connection, is_client, settings=None):
        self.socket = connection
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.h2 = h2.connection.H2Connection(h2.config.H2Configuration(is_client, "utf-8"))
        self.h2.initiate_connection()
        if settings:
            self.h2.update_settings(settings)
        self.unread = []
        self.flush()

    def flush(self):
        self.socket.sendall(self.h2.data_to_send())

    def events(self):
        """Yields events until the connection ends."""
        while True:
            while self.unread:
                yield self.unread.pop(0)
            try:
                self.flush()
                data = self.socket.recv(65536)
            except (ConnectionError, ssl.SSLEOFError):
                return
            if not data:
                return
            self.unread = self.h2.receive_data(data)

    def await_event(self, kind):
        return next(event for event in self.events() if isinstance(event, kind))


class Caller(Peer):
    def __init__(self, address, directory, settings=None):
        host = address.rpartition(":")[0]
        connection = client_context(directory).wrap_socket(dial(address), server_hostname=host)
        super().__init__(connection, True, settings)
        self.await_event(h2.events.RemoteSettingsChanged)

    def start(self, method, body=b"", ends=True):
        stream = self.h2.get_next_available_stream_id()
        headers = {":method": "POST", ":scheme": "https", ":authority": "x", ":path": f"/{method}"}
        self.h2.send_headers(stream, [*headers.items(), ("content-type", "application/grpc")])
        for start in range(0, len(body), 16384):
            piece = body[start : start + 16384]
            while self.h2.local_flow_control_window(stream) < len(piece):
                self.flush()
                self.unread += self.h2.receive_data(self.socket.recv(65536))
            self.h2.send_data(stream, piece)
        if ends:
            self.h2.end_stream(stream)
        self.flush()
        return stream

    def outcome(self):
        """Returns the status and message of the next call to end."""
        for event in self.events():
            headers = dict(getattr(event, "headers", []))
            if "grpc-status" in headers:
                return int(headers["grpc-status"]), headers.get("grpc-message", "")
        return None
