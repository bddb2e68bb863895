"""A network link of limited speed, on loopback."""

import socket
import threading
import time
from contextlib import suppress
from socketserver import BaseRequestHandler, ThreadingTCPServer

_CHUNK_BYTES = 256 * 1024
_BURST_S = 0.02  # of idle time that can be made up for, as sleeping is not exact


class Link(ThreadingTCPServer):
    """Relays connections to a port, at so many bytes a second over all connections and both directions."""

    daemon_threads = True

    def __init__(self, port: int, bytes_per_second: float) -> None:
        super().__init__(("127.0.0.1", 0), _Relay)
        self.port = port
        self.bytes_downloaded = 0
        self._bytes_per_second = bytes_per_second
        self._busy_until = 0.0
        self._lock = threading.Lock()
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def carry(self, source: socket.socket, target: socket.socket, is_download: bool) -> None:
        with suppress(OSError):
            while chunk := source.recv(_CHUNK_BYTES):
                with self._lock:
                    start = max(self._busy_until, time.monotonic() - _BURST_S)
                    self._busy_until = arrival = start + len(chunk) / self._bytes_per_second
                    if is_download:
                        self.bytes_downloaded += len(chunk)
                time.sleep(max(0, arrival - time.monotonic()))
                target.sendall(chunk)
            target.shutdown(socket.SHUT_WR)


class _Relay(BaseRequestHandler):
    server: Link

    def handle(self) -> None:
        with socket.create_connection(("127.0.0.1", self.server.port)) as upstream:
            for end in (upstream, self.request):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            threading.Thread(target=self.server.carry, args=(self.request, upstream, False), daemon=True).start()
            self.server.carry(upstream, self.request, True)
