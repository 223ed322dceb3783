"""A front on 127.0.0.1 for the test broker, which lowers the versions that its first answer lists."""

import contextlib
import re
import socket
import socketserver
import threading

from tests.broker import HOST

TXN_OFFSET_COMMIT = 28


@contextlib.contextmanager
def older_broker(brokers, newest):
    """Yield its address. `newest` holds a version for each request's key."""
    host, _, port = brokers.split(",")[0].rpartition(":")

    def lowered(answer):
        # Each entry is a key, its oldest version, its newest, and no tags.
        for key, version in newest.items():
            start = key.to_bytes(2) + bytes(2)
            older = start + version.to_bytes(2) + b"\0"
            answer = answer.replace(re.search(re.escape(start) + rb"\0.\0", answer, re.DOTALL)[0], older)
        return answer

    def copy(source, target):
        with contextlib.suppress(OSError):
            while data := source.recv(65_536):
                target.sendall(data)
        with contextlib.suppress(OSError):
            target.shutdown(socket.SHUT_RDWR)

    class Handler(socketserver.BaseRequestHandler):
        def handle(self):
            with socket.create_connection((host, int(port))) as broker:
                threading.Thread(target=copy, args=(self.request, broker), daemon=True).start()
                if size := broker.recv(4, socket.MSG_WAITALL):
                    self.request.sendall(
                        size + lowered(broker.recv(int.from_bytes(size), socket.MSG_WAITALL))
                    )
                    copy(broker, self.request)

    with socketserver.ThreadingTCPServer((HOST, 0), Handler) as server:
        server.daemon_threads = True
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield f"{HOST}:{server.server_address[1]}"
        finally:
            server.shutdown()
