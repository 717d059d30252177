"""A real server process on loopback."""

import json
import re
import threading
import time
from contextlib import closing, contextmanager
from urllib.error import HTTPError
from urllib.request import ProxyHandler, Request, build_opener

import openai

from tests import forked


class Server:
    def __init__(self, process, printed):
        self.process, self.printed, self.log, self.clients = process, printed, "", {}
        while not (found := re.search(r"at (http://\S+)/v1", self.log)):
            line = printed.readline()
            assert line, self.log
            self.log += line
        self.url, self.lock = found[1], threading.Lock()
        self.port = int(self.url.rpartition(":")[2])
        self.reader = threading.Thread(target=self._keep_reading, daemon=True)
        self.reader.start()

    def _keep_reading(self):
        for line in self.printed:
            self.log += line

    def client(self, key="unused"):
        with self.lock:
            if key not in self.clients:
                self.clients[key] = openai.OpenAI(base_url=f"{self.url}/v1", api_key=key, max_retries=0, timeout=120)
            return self.clients[key]

    def close(self):
        for client in self.clients.values():
            client.close()
        self.process.kill()
        self.reader.join()

    def send(self, path, body=None, **headers):
        """The status and the JSON, for what the client would not send."""
        data = json.dumps(body).encode() if isinstance(body, dict) else body
        try:
            with build_opener(ProxyHandler({})).open(Request(self.url + path, data, headers), timeout=120) as answer:
                return answer.status, json.load(answer)
        except HTTPError as error:
            with error:
                return error.code, json.load(error)

    def wait_for_choices(self, count):
        for _ in range(600):
            if self.send("/health")[1]["choices"] == count:
                return
            time.sleep(0.05)
        raise AssertionError(f"It never had {count} choices.")


@contextmanager
def serving(model, *flags, **options):
    command = ["-m", "sparsetext", "serve", model, "--port", "0", *flags]
    with (
        forked.running(command, "stderr", OMP_NUM_THREADS="1", **options) as started,
        closing(Server(*started)) as server,
    ):
        yield server
