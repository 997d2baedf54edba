"""Interrupt a run at random times, then let it finish: kills.py MODEL OUTPUT_DIRECTORY SIGNAL COUNT SETTINGS.

Writes the runs `interrupted` and `uninterrupted`, and prints the exit code of each process as JSON.
The processes are forked after the slow imports.
"""

import json
import multiprocessing
import os
import random
import signal
import sys
import time
from itertools import count
from pathlib import Path

import torch._dynamo  # noqa: F401
from runs import create_contrast
from transformers import AutoModelForCausalLM, AutoTokenizer, LlamaForCausalLM  # noqa: F401

from blinding.runs import callbacks, pipeline

CONTEXT = multiprocessing.get_context("fork")
MAX_CHECKPOINTS = 3  # Per interrupted process, so that the run cannot finish before the last signal


def train(model, directory, settings):
    callbacks._CHECKPOINT_SECONDS = 0
    try:
        pipeline.blind(model, create_contrast("adversarial"), directory, "adversarial", False, **settings)
    except KeyboardInterrupt:
        os._exit(130)


def train_until_signal(connection, *arguments):
    """Train, and send a message before opening the run directory and before each checkpoint."""
    open_run = pipeline._open_run
    save_checkpoint = callbacks.save_checkpoint
    checkpoint_counter = count(1)

    def notify_and_open(*args):
        connection.send(None)
        return open_run(*args)

    def notify_and_save(*args):
        connection.send(None)
        if next(checkpoint_counter) > MAX_CHECKPOINTS:
            signal.pause()
        save_checkpoint(*args)

    pipeline._open_run = notify_and_open
    callbacks.save_checkpoint = notify_and_save
    train(*arguments)


def run_and_interrupt(arguments, signal_number, rng, is_first):
    """Signal the first process while it creates the directory, and later ones during a step or a checkpoint."""
    receiver, sender = CONTEXT.Pipe(duplex=False)
    process = CONTEXT.Process(target=train_until_signal, args=(sender, *arguments))
    process.start()
    sender.close()  # `recv` then raises EOFError if the process fails.
    receiver.recv()
    max_delay = 0.005
    if not is_first:
        receiver.recv()
        start = time.perf_counter()
        receiver.recv()
        max_delay = time.perf_counter() - start
    time.sleep(rng.uniform(0, max_delay))
    while process.is_alive():  # Python ignores a KeyboardInterrupt inside a finalizer.
        os.kill(process.pid, signal_number)
        process.join(10)
    return process.exitcode


def run_to_completion(arguments):
    process = CONTEXT.Process(target=train, args=arguments)
    process.start()
    process.join()
    return process.exitcode


def main(model, output_directory, signal_name, signal_count, settings_json):
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job inherits SIG_IGN.
    settings = json.loads(settings_json)
    rng = random.Random(0)
    arguments = (model, Path(output_directory, "interrupted"), settings)
    signal_number = signal.Signals[signal_name]
    exit_codes = [run_and_interrupt(arguments, signal_number, rng, index == 0) for index in range(int(signal_count))]
    exit_codes.append(run_to_completion(arguments))
    exit_codes.append(run_to_completion((model, Path(output_directory, "uninterrupted"), settings)))
    print(json.dumps(exit_codes))


if __name__ == "__main__":
    main(*sys.argv[1:])
