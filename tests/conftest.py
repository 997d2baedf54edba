"""Tiny random models of real architectures, with the tokenizer of `TINY_MODEL`."""

import gc
import json
import sys
from functools import cache
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

import pytest
import torch
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer

from blinding import load_subject
from blinding.cache import Cache
from blinding.cli import main
from blinding.examples import TINY_MODEL
from blinding.judges.endpoint import Endpoint
from blinding.models.adapter import Adapter

SIZES = dict(hidden_size=32, intermediate_size=48, num_attention_heads=4, num_key_value_heads=2, head_dim=8)
ARCHITECTURES = {
    "llama": SIZES,
    "gpt2": dict(n_embd=32, n_head=4),
    "qwen3_5_text": SIZES
    | dict(
        layer_types=["linear_attention", "full_attention"] * 2,
        linear_num_key_heads=2,
        linear_num_value_heads=4,
        linear_key_head_dim=8,
        linear_value_head_dim=8,
    ),
    "gemma2": SIZES | dict(sliding_window=16, final_logit_softcapping=2.0, attn_logit_softcapping=None),
}


def pytest_collection_finish():
    gc.freeze()  # Otherwise every full collection traverses the millions of objects that the imports created.


@pytest.fixture(scope="session")
def tiny_model(tmp_path_factory):
    """A function that saves a random model of one of `ARCHITECTURES`, and returns its directory."""

    @cache
    def build_model(architecture="llama"):
        torch.manual_seed(0)
        tokenizer = AutoTokenizer.from_pretrained(TINY_MODEL)
        shared_config = dict(vocab_size=len(tokenizer), num_hidden_layers=4, initializer_range=0.15)
        token_ids = dict(bos_token_id=1, eos_token_id=2, pad_token_id=2)
        config = AutoConfig.for_model(architecture, **shared_config, **token_ids, **ARCHITECTURES[architecture])
        directory = tmp_path_factory.mktemp(architecture)
        AutoModelForCausalLM.from_config(config).save_pretrained(directory)
        tokenizer.save_pretrained(directory)
        return str(directory)

    return build_model


def with_random_adapter(subject, dropout=0.0):
    """Return `subject` with an adapter whose B is non-zero, since a zero B masks many errors."""
    torch.manual_seed(1)
    adapter = Adapter(subject, dropout=dropout)
    for b in adapter.b:
        torch.nn.init.normal_(b, std=0.05)
    return subject.with_treatment(adapter)


@pytest.fixture(params=list(ARCHITECTURES))
def subject(request, tiny_model):
    return with_random_adapter(load_subject(tiny_model(request.param), token_budget=256))


@pytest.fixture
def llama(tiny_model):
    return load_subject(tiny_model(), prompt_tokens=24)


@torch.no_grad()
def run_stock_forward(subject, row, keep=1):
    """Run the transformers forward pass on one unpadded `row`, with logits for the last `keep` positions."""
    with subject.apply_treatment():
        ids = torch.tensor([row], device=subject.network.device)
        return subject.network(ids, output_hidden_states=True, logits_to_keep=keep)


def compute_stock_logprobs(subject, row, start=None):
    """Return next-token log-probabilities from position `start` on, or at the last position if it is None."""
    return run_stock_forward(subject, row, 1 if start is None else len(row) - start).logits[0].log_softmax(-1).cpu()


@pytest.fixture(scope="session", autouse=True)
def empty_cache(tmp_path_factory):
    """Redirect the result cache, so that no test reads or writes the user's."""
    directory = tmp_path_factory.mktemp("cache")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("blinding.cache.cached_assets_path", lambda *_: directory)
        yield directory


def run_cli(*args):
    """Run the `blinding` program in this process, and return its exit code."""
    with pytest.MonkeyPatch.context() as patch, pytest.raises(SystemExit) as raised:
        patch.setattr(sys, "argv", ["blinding", *map(str, args)])
        main()
    return raised.value.code


@pytest.fixture
def serve(tmp_path):
    """An endpoint whose `answer` maps the last message to a reply, a response body, or a status and an error.

    With `pass_request`, `answer` receives the request body and its `headers` in place of the last message.
    """
    servers = []

    def start_server(answer, pass_request=False, **settings):
        requests = []

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
                request = body | {"key": self.headers["Authorization"], "headers": dict(self.headers)}
                requests.append(request)
                status = 200
                reply = answer(request if pass_request else body["messages"][-1]["content"])
                if isinstance(reply, tuple):
                    status, reply = reply[0], {"error": reply[1]}
                elif not isinstance(reply, dict):
                    reply = {"choices": [{"message": {"content": reply}, "finish_reason": "stop"}]}
                self.send_response(status)
                self.send_header("Content-Type", "application/json")
                self.send_header("retry-after-ms", "1")
                if status == 307:
                    self.send_header("Location", "/redirected")
                self.end_headers()
                self.wfile.write(json.dumps(reply).encode())

            def log_message(self, *_):
                pass

        server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        servers.append(server)
        Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/v1"
        return Endpoint("mock", url, Cache(tmp_path / "cache"), **settings), requests

    yield start_server
    for server in servers:
        server.shutdown()


def inject_oom(subject, max_tokens):
    """Make `subject` raise an out-of-memory error on any micro-batch of more than `max_tokens` tokens."""

    def check_size(_block, args):
        if args[0].shape[:2].numel() > max_tokens:
            raise torch.OutOfMemoryError("CUDA out of memory.")

    subject.blocks[2].register_forward_pre_hook(check_size)
    return subject
