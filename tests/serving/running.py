"""A real server process on loopback."""

import json
import os
import re
import subprocess
import sys
import threading
import time
from contextlib import closing, contextmanager
from urllib.error import HTTPError
from urllib.request import ProxyHandler, Request, build_opener

import openai


class Server:
    def __init__(self, process):
        self.process, self.log, self.clients = process, "", []
        while not (found := re.search(r"at (http://\S+)/v1", self.log)):
            line = process.stderr.readline()
            assert line, self.log
            self.log += line
        self.url = found[1]
        self.port = int(self.url.rpartition(":")[2])
        self.reader = threading.Thread(target=self._keep_reading, daemon=True)
        self.reader.start()

    def _keep_reading(self):
        for line in self.process.stderr:
            self.log += line

    def client(self, key="unused"):
        self.clients.append(openai.OpenAI(base_url=f"{self.url}/v1", api_key=key, max_retries=0, timeout=120))
        return self.clients[-1]

    def close(self):
        for client in self.clients:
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
def serving(model, *flags, **variables):
    command = [sys.executable, "-m", "sparsetext", "serve", str(model), "--port", "0", *map(str, flags)]
    environment = {**os.environ, "OMP_NUM_THREADS": "1", **variables}
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, env=environment) as process:
        try:
            with closing(Server(process)) as server:
                yield server
        finally:
            process.kill()
