"""A TCP proxy on loopback, which counts what a client downloads, and lets a test step in before a request."""

import socket
import socketserver
import threading
from contextlib import suppress


class Proxy(socketserver.ThreadingTCPServer):
    daemon_threads = True

    def __init__(self, port):
        super().__init__(("127.0.0.1", 0), Connection)
        self.target, self.port = port, self.server_address[1]
        self.downloads, self.uploads, self.requests = [], [], []  # sizes, sizes, and the first lines of HTTP requests
        self.before = lambda request: None  # if it gives True, the request is lost, and the connection ends
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def __exit__(self, *error):
        self.shutdown()
        self.server_close()

    def reset(self):
        self.downloads, self.uploads, self.requests = [], [], []


class Connection(socketserver.BaseRequestHandler):
    def handle(self):
        proxy = self.server
        with suppress(OSError), socket.create_connection(("127.0.0.1", proxy.target)) as server:
            for end in (server, self.request):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            threading.Thread(target=self.answer, args=(server,), daemon=True).start()
            while data := self.request.recv(2**20):
                proxy.uploads.append(len(data))
                if (line := data.partition(b"\r\n")[0]).endswith(b" HTTP/1.1"):
                    proxy.requests.append(request := line.decode().removesuffix(" HTTP/1.1"))
                    if proxy.before(request):
                        break
                server.sendall(data)
            server.shutdown(socket.SHUT_RDWR)

    def answer(self, server):
        with suppress(OSError):
            while data := server.recv(2**20):
                self.server.downloads.append(len(data))
                self.request.sendall(data)
        with suppress(OSError):
            self.request.shutdown(socket.SHUT_RDWR)
