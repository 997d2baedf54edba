"""Each fast path beside its plain alternative, in process CPU time, with interleaved repeats.

Prints one JSON row per measurement. `ratio` is plain / fast: the median, minimum and maximum over the repeats.
"""

import argparse
import json
import statistics
import time
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from itertools import accumulate
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor

from blinding.examples import DEFAULT_MODEL
from blinding.models import kernels, sampling
from blinding.models.adapter import Adapter
from blinding.models.devices import describe_hardware
from blinding.models.forward import ForwardState, run_forward
from blinding.models.loading import load_subject
from blinding.models.subject import Subject

Row = dict[str, Any]


def compare_times(workload: Callable[[], Any], plain_context: Callable[[], Any], repeats: int) -> Row:
    """Time `workload` inside and outside `plain_context`, alternating which runs first."""
    contexts: dict[str, Callable[[], Any]] = {"fast": nullcontext, "plain": plain_context}
    seconds: dict[str, list[float]] = {name: [] for name in contexts}
    for repeat in range(repeats):
        for name in sorted(contexts, reverse=repeat % 2 == 1):
            with contexts[name]():
                start = time.process_time()
                workload()
                seconds[name].append(round(time.process_time() - start, 3))
    ratios = [round(plain / fast, 3) for plain, fast in zip(seconds["plain"], seconds["fast"], strict=True)]
    ratio = {"median": statistics.median(ratios), "min": min(ratios), "max": max(ratios)}
    return {"repeats": repeats, "ratio": ratio, "cpu_seconds": seconds}


def measure_peak_mib(workload: Callable[[], Any]) -> float:
    """Return the peak size of the tensors that `workload` allocates, which excludes the model's weights."""
    with torch.profiler.profile(profile_memory=True) as profile:
        workload()
    events = sorted(profile.profiler.kineto_results.events(), key=lambda event: event.start_ns())
    return round(max(accumulate(event.nbytes() for event in events if event.name() == "[memory]")) / 2**20, 1)


def draw_batch(subject: Subject, row_count: int, token_count: int) -> tuple[Tensor, Tensor]:
    """Return random token ids and a mask that left-pads row i by i tokens."""
    ids = torch.randint(3, subject.network.config.vocab_size, (row_count, token_count))
    return ids, torch.arange(token_count) >= torch.arange(row_count)[:, None]


def run_backward(subject: Subject, ids: Tensor, mask: Tensor) -> None:
    run_forward(subject, ids, mask).hidden.square().mean().backward()


@torch.inference_mode()
def prepare_decoding(subject: Subject, row_count: int, token_count: int, new_tokens: int) -> Callable[[], Any]:
    """Run one prompt, and return a function that samples `row_count` responses from its cache."""
    prompt = run_forward(subject, *draw_batch(subject, 1, token_count), cache=True)
    mask = draw_batch(subject, row_count, token_count)[1]
    uniforms = torch.rand(row_count, new_tokens)

    @torch.inference_mode()
    def decode() -> None:
        state = replace(prompt.fork().select(torch.zeros(row_count, dtype=torch.long)), mask=mask)
        with patch.object(Subject, "stop_ids", [-1]):  # Every row generates new_tokens.
            list(sampling.decode_tokens(subject, state, uniforms))

    return decode


def add_update_with_autograd(adapter: Adapter, a: Tensor, b: Tensor, _module: Any, args: Any, output: Tensor) -> Tensor:
    inputs = torch.nn.functional.dropout(args[0], adapter.dropout, adapter.training)
    return output.add(inputs @ a.to(inputs.dtype).T @ b.to(inputs.dtype).T, alpha=adapter.alpha / adapter.rank)


def measure_lora(subject: Subject, repeats: int) -> Iterator[Row]:
    """Compare the autograd function and its pooled masks with ordinary autograd and dropout."""
    plain_context = partial(patch.object, Adapter, "_add_update", add_update_with_autograd)
    for dropout in (0.0, 0.05):
        treated = subject.with_treatment(Adapter(subject, dropout=dropout).train())
        workload = partial(run_backward, treated, *draw_batch(subject, 4, 128))
        workload()
        peak_mib = {"fast": measure_peak_mib(workload)}
        with plain_context():
            peak_mib["plain"] = measure_peak_mib(workload)
        row = {"workload": "forward and backward", "rows": 4, "tokens": 128, "dropout": dropout, "peak_mib": peak_mib}
        yield row | compare_times(workload, plain_context, repeats)


class PlainStepper:
    """Appends to the stock cache."""

    def __init__(self, subject: Subject, state: ForwardState, layers: Any) -> None:
        self.subject = subject.original
        self.state = state

    def __call__(self, tokens: Tensor) -> ForwardState:
        self.state = run_forward(self.subject, tokens[:, None], torch.ones_like(tokens[:, None]).bool(), self.state)
        return self.state


def measure_stepper(subject: Subject, repeats: int) -> Iterator[Row]:
    """Compare `Stepper` with the stock cache, after short and long prompts."""
    plain_context = partial(patch.object, sampling, "Stepper", PlainStepper)
    for row_count, token_count, new_tokens in ((16, 64, 32), (4, 2048, 24)):
        workload = prepare_decoding(subject, row_count, token_count, new_tokens)
        row = {"workload": "decoding", "rows": row_count, "tokens": token_count, "new_tokens": new_tokens}
        yield row | compare_times(workload, plain_context, repeats)


def measure_onednn(subject: Subject, repeats: int) -> Iterator[Row]:
    """Compare oneDNN, which is enabled here even without AVX-512, with `nn.functional.linear`."""
    plain_context = partial(patch.object, kernels, "_ONEDNN_ENABLED", False)
    with patch.object(kernels, "_ONEDNN_ENABLED", True):
        workload: Callable[[], Any] = partial(run_forward, subject, *draw_batch(subject, 4, 128))
        workload()
        yield {"workload": "forward", "rows": 4, "tokens": 128} | compare_times(workload, plain_context, repeats)
        workload = prepare_decoding(subject, 16, 64, 24)
        row = {"workload": "decoding", "rows": 16, "tokens": 64, "new_tokens": 24}
        yield row | compare_times(workload, plain_context, repeats)


def measure_prepacking(subject: Subject, repeats: int) -> Iterator[Row]:
    """Compare oneDNN on packed weights with oneDNN on unpacked weights."""
    plain_context = partial(patch.object, sampling, "prepack_weights", nullcontext)
    with patch.object(kernels, "_ONEDNN_ENABLED", True):
        row = {"workload": "decoding", "rows": 16, "tokens": 64, "new_tokens": 24}
        yield row | compare_times(prepare_decoding(subject, 16, 64, 24), plain_context, repeats)


MEASUREMENTS = {
    "lora": measure_lora,
    "stepper": measure_stepper,
    "onednn": measure_onednn,
    "prepacking": measure_prepacking,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("paths", nargs="+", choices=MEASUREMENTS)
    parser.add_argument("--model", default=DEFAULT_MODEL)
    parser.add_argument("--repeats", type=int, default=5)
    args = parser.parse_args()
    torch.manual_seed(0)
    subject = load_subject(args.model, device="cpu")
    setup = {
        "model": args.model,
        "hardware": describe_hardware(subject),
        "cpu_capability": torch.backends.cpu.get_cpu_capability(),
        "threads": torch.get_num_threads(),
        "torch": torch.__version__,
    }
    for path in args.paths:
        for row in MEASUREMENTS[path](subject, args.repeats):
            print(json.dumps({"path": path} | row | setup), flush=True)


if __name__ == "__main__":
    main()
