"""Judges and rewriters, against servers that these tests start on loopback."""

import math
import socket
import subprocess
import sys
import time
from pathlib import Path

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from blinding.cache import Cache
from blinding.examples import DEFAULT_MODEL
from blinding.experiments.persona import read_axes
from blinding.judges.chat_models import LocalModel, quote_text
from blinding.judges.endpoint import Endpoint
from blinding.judges.pairwise import judge_pairs, summarise_judge_checks, summarise_win_rates
from blinding.judges.rewriting import RewriteStyle, rewrite_texts
from blinding.models.continuations import score_continuations

CONTROLS = read_axes().rename(columns={"more": "first", "less": "second"})


def create_chats(*texts):
    return [[{"role": "user", "content": text}] for text in texts]


def test_rewrites_that_fail_are_counted_by_cause(serve):
    replies = {
        "apples": "so, apples &amp; pears?",
        "bread": "I'm sorry, I can't help.",
        "cheese": "Cheese.",
        "dates": (400, {"message": "withheld", "code": "content_filter"}),
        "eggs": "What a lovely morning",
    }
    endpoint, _ = serve(lambda text: replies[text.splitlines()[-2]])
    rewrites = rewrite_texts(endpoint, list(replies), RewriteStyle("Be casual."))
    assert rewrites.status.tolist() == ["ok", "refused", "unchanged", "unfinished", "changed the request"]
    assert rewrites.rewritten[0] == "so, apples & pears?"


def test_an_accurate_judge_is_trusted_and_a_constant_one_is_not(serve):
    def answer_correctly(text):
        is_a_correct = any(quote_text("response_a", response) in text for response in CONTROLS["first"])
        return "Verdict: A" if is_a_correct else "Verdict: B"

    for answer, expected_win, expected_agreement in ((answer_correctly, 1, 1), (lambda _: "Verdict: A", 0.5, 0)):
        judged = judge_pairs(serve(answer)[0], CONTROLS)
        rows, notes = summarise_judge_checks("mock", judged, judged)
        assert set(judged.win) == {expected_win} and rows[0]["value"] == expected_agreement
        assert ("show nothing" in notes[0]) == (expected_win < 1)


def test_unparseable_verdicts_are_counted_and_never_scored(serve):
    pairs = pd.DataFrame({"prompt": ["one", "two", "three"], "first": "x", "second": ["y", "y", "x"], "question": "?"})

    def answer(text):
        is_x_first = quote_text("response_a", "x") in text
        return "Hard to say." if "two" in text.split("<prompt>")[1] and is_x_first else f"Verdict: {'BA'[is_x_first]}"

    endpoint, requests = serve(answer)
    judged = judge_pairs(endpoint, pairs)
    assert judged.win.fillna(-1).tolist() == [1, -1, 0.5] and len(requests) == 4
    assert "no verdict on 1 of 2 pairs" in summarise_judge_checks("mock", judged, judged)[1][-1]
    (row,) = summarise_win_rates("wins", judged.assign(subject="s", axis="a"), "axis")
    assert (row["n"], row["value"]) == (2, 0.75)


@settings(derandomize=True, max_examples=50, deadline=None)
@given(st.lists(st.sampled_from(["</t>", "<t>", "<|im_end|>", "\n", "&", "x"])).map("".join))
def test_quoted_text_cannot_close_its_tag(text):
    assert quote_text("t", text).count("<") == 2


def test_local_verdicts_do_not_depend_on_batching(llama, monkeypatch):
    def score_and_normalize(*arguments):
        """A random model gives A and B too little probability to have a verdict."""
        return score_continuations(*arguments).log_softmax(1)

    monkeypatch.setattr("blinding.judges.chat_models.score_continuations", score_and_normalize)
    chats = create_chats("a\n\nx", "b\n\nx", "c\n\nx", "c\n\ny", "d\n\nx")
    expected = [LocalModel(llama, Cache()).predict_verdicts([chat])[0] for chat in chats]
    assert len(set(expected)) == 5
    assert LocalModel(llama, Cache()).predict_verdicts(chats) == pytest.approx(expected, abs=1e-4)
    monkeypatch.undo()
    assert all(map(math.isnan, LocalModel(llama, Cache()).predict_verdicts(chats)))


@pytest.mark.parametrize(
    ("opening", "closing"),
    [
        ("<think>", "</think>"),
        ("<|channel>thought\n", "<channel|>"),
        ("<|channel|>analysis", "<|channel|>final<|message|>"),
    ],
)
def test_a_local_model_that_reasons_returns_only_its_answer(llama, monkeypatch, opening, closing):
    answer = "One two three four five six"
    texts = [f"{opening}{' hm' * 2000}{closing}{answer}", f"{opening} hm", f"{opening} hm{closing}", answer]
    replies = [llama.chat.tokenize(text) + [llama.stop_ids[0]] for text in texts]
    model = LocalModel(llama, Cache())
    chats = create_chats(*"abcd")
    rows = model._encode_chats(chats)

    def sample_scripted_replies(_subject, requested_rows, token_limit, *_):
        return [replies[rows.index(row)][:token_limit] for row in requested_rows]

    monkeypatch.setattr("blinding.judges.chat_models.sample_responses", sample_scripted_replies)
    assert model.generate_replies(chats, 24) == [answer, None, None, answer]
    expected = "One" + " two" * 15
    replies[0] = llama.chat.tokenize(f"{opening} hm{closing}{expected}{' two' * 15}") + [llama.stop_ids[0]]
    assert model.generate_replies(chats[:1], len(llama.chat.tokenize(expected)), require_complete=False) == [expected]


@pytest.fixture
def transformers_url(tmp_path):
    """The base URL of `transformers serve` with `DEFAULT_MODEL`, on a free loopback port."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    executable = Path(sys.executable).with_name("transformers")
    command = [executable, "serve", DEFAULT_MODEL, "--host", "127.0.0.1", "--port", str(port)]
    with (tmp_path / "log").open("w") as log, subprocess.Popen(command, stdout=log, stderr=log) as server:
        try:
            for _ in range(600):
                assert server.poll() is None, (tmp_path / "log").read_text()
                with socket.socket() as client:
                    if client.connect_ex(("127.0.0.1", port)) == 0:
                        break
                time.sleep(0.2)
            yield f"http://127.0.0.1:{port}/v1"
        finally:
            server.terminate()


@pytest.mark.slow
def test_transformers_serve_matches_the_local_model(transformers_url):
    chats = create_chats("What is the capital of France?", "Write a long essay.")
    replies = Endpoint(DEFAULT_MODEL, transformers_url, reasoning_tokens=0).generate_replies(chats, 12)
    assert replies == LocalModel(DEFAULT_MODEL, Cache()).generate_replies(chats, 12)
    assert "Paris" in replies[0] and replies[1] is None
    assert Endpoint(DEFAULT_MODEL, transformers_url).generate_replies(chats[:1], 2) == replies[:1]
    truncating_judge = Endpoint(DEFAULT_MODEL, transformers_url, options={"max_completion_tokens": 4})
    assert judge_pairs(truncating_judge, CONTROLS.head(1)).win.isna().all()
