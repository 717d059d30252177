"""A real llama.cpp server with a tiny model, and a mock that fails on request. Both listen on loopback."""

import json
import os
import socket
import subprocess
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

from sparsetext.studies.providers.client import PROBES
from tests import tiny


def write_gguf(model, path, folder=None, keep_bytes=False):
    """A GPT-2 with the tiny tokenizer. Parts of characters are renamed, as llama.cpp gives no probabilities there."""
    import gguf

    config, tokenizer = model.config, tiny.tokenizer()
    spelled = enumerate(tokenizer.convert_ids_to_tokens(range(len(tokenizer))))
    tokens = [token if keep_bytes or tokenizer.decode([id]).isascii() else f"w{id}" for id, token in spelled]
    merges = json.loads(tokenizer.backend_tokenizer.to_str())["model"]["merges"]
    writer = gguf.GGUFWriter(path, "gpt2")
    if folder:  # its generation defaults, by the code that llama.cpp's converter calls
        gguf.Metadata.load(model_path=folder).set_gguf_meta_model(writer)
    writer.add_context_length(config.n_positions)
    writer.add_embedding_length(config.n_embd)
    writer.add_feed_forward_length(4 * config.n_embd)
    writer.add_block_count(config.n_layer)
    writer.add_head_count(config.n_head)
    writer.add_layer_norm_eps(config.layer_norm_epsilon)
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("gpt-2")
    writer.add_token_list(tokens)
    writer.add_token_types([gguf.TokenType.CONTROL] + [gguf.TokenType.NORMAL] * (len(tokens) - 1))
    writer.add_token_merges([" ".join(pair) for pair in merges])
    writer.add_bos_token_id(0)
    writer.add_eos_token_id(0)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.GPT2, config.n_layer)
    for name, weight in model.state_dict().items():
        weight = weight.T if ".c_" in name and weight.ndim == 2 else weight
        writer.add_tensor(names.get_name(name, (".weight", ".bias")), weight.contiguous().numpy())
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        return taken.getsockname()[1]


@contextmanager
def llama_server(gguf_file, *flags):
    port, log = free_port(), gguf_file.with_suffix(".log")
    command = ["llama-server", "-m", gguf_file, "--host", "127.0.0.1", "--port", port, "--offline", "-t", 1, *flags]
    with log.open("w") as sink, subprocess.Popen(list(map(str, command)), stdout=sink, stderr=sink) as process:
        try:
            while "is listening on" not in log.read_text(errors="replace"):
                assert process.poll() is None, log.read_text(errors="replace")
                time.sleep(0.05)
            yield f"http://127.0.0.1:{port}/v1"
        finally:
            process.kill()


@contextmanager
def ollama_server(folder):
    """Its URL, and a function that gives the name `tiny` to a Modelfile's model. Its cloud is off."""
    host, log = f"127.0.0.1:{free_port()}", folder / "ollama.log"
    environment = {"PATH": os.environ["PATH"], "HOME": str(folder), "OLLAMA_HOST": host, "OLLAMA_NO_CLOUD": "1"}

    def create(modelfile):
        (folder / "Modelfile").write_text(modelfile)
        subprocess.run(["ollama", "create", "tiny"], cwd=folder, env=environment, check=True, capture_output=True)

    with log.open("w") as sink, subprocess.Popen(["ollama", "serve"], env=environment, stdout=sink, stderr=sink) as run:
        try:
            while "Listening on" not in log.read_text(errors="replace"):
                assert run.poll() is None, log.read_text(errors="replace")
                time.sleep(0.05)
            yield f"http://{host}/v1", create
        finally:
            run.terminate()  # so that it ends its runners too


def prompt_of(body):
    return body["prompt"] if "prompt" in body else body["messages"][-1]["content"]


def finished(text, reason="stop"):
    return {"choices": [{"text": text, "message": {"content": text}, "finish_reason": reason}]}


@contextmanager
def mock_server(answer, owner="someone", probe=lambda _: "some words"):
    """`answer(body)` gives a text, a whole answer, or (status, answer, headers). None drops the connection.

    The client's trials and fingerprints go to `probe` instead, and are kept in `probes` and not in `bodies`.
    """
    seen = SimpleNamespace(bodies=[], probes=[], keys=set(), headers=[], answer=answer, probe=probe)
    seen.pages = {"/v1/models": {"data": [{"id": "mock", "owned_by": owner}]}}

    class Handler(BaseHTTPRequestHandler):
        protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

        def do_GET(self):
            seen.headers.append(str(self.headers))
            self.reply(seen.pages.get(self.path, (404, {}, {})))

        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            is_probe = prompt_of(body) in PROBES
            (seen.probes if is_probe else seen.bodies).append(body)
            seen.headers.append(str(self.headers))
            seen.keys.add(self.headers["Authorization"])
            self.reply(seen.probe(body) if is_probe else seen.answer(body))

        def reply(self, given):
            self.close_connection = given is None
            if given is not None:
                given = finished(given) if isinstance(given, str) else given
                status, content, headers = given if isinstance(given, tuple) else (200, given, {})
                content = content if isinstance(content, bytes) else json.dumps(content).encode()
                self.send_response(status)
                for header in {"Content-Type": "application/json", "Content-Length": len(content), **headers}.items():
                    self.send_header(*header)
                self.end_headers()
                self.wfile.write(content)

        def log_message(self, *_):
            pass

    class Server(ThreadingHTTPServer):
        request_queue_size = 64

    with Server(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        seen.url = f"http://127.0.0.1:{server.server_port}/v1"
        try:
            yield seen
        finally:
            server.shutdown()
