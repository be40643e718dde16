"""Serves this folder with the two headers that let a page share memory with its workers."""

from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path


class IsolatingHandler(SimpleHTTPRequestHandler):
    def end_headers(self) -> None:
        self.send_header("Cross-Origin-Opener-Policy", "same-origin")
        self.send_header("Cross-Origin-Embedder-Policy", "require-corp")
        super().end_headers()


print("Open http://127.0.0.1:8000")
ThreadingHTTPServer(("127.0.0.1", 8000), partial(IsolatingHandler, directory=Path(__file__).parent)).serve_forever()
