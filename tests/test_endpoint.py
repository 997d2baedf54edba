"""Endpoints, against scripted servers on loopback."""

import json
from pathlib import Path
from threading import Barrier

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from blinding.cache import Cache
from blinding.errors import BlindingError
from blinding.judges.endpoint import Endpoint, truncate_text
from blinding.models.reasoning import extract_answer

CASES = Path(__file__).parents[2] / "shared" / "cases" / "endpoints"
STORY = " ".join(f"w{index:03}" for index in range(200))
REASONING_FORMATS = [
    ("<think>", "</think>"),
    ("[THINK]", "[/THINK]"),
    ("<|channel>thought\n", "<channel|>"),
    ("<|channel|>analysis<|message|>", "<|end|><|start|>assistant<|channel|>final<|message|>"),
    ("analysisWe", "assistantfinal"),
]


def create_chats(*texts):
    return [[{"role": "user", "content": text}] for text in texts]


def create_body(content, finish_reason="stop", **fields):
    return {"choices": [{"message": {"content": content, **fields}, "finish_reason": finish_reason}]}


def create_script(*responses):
    """Return an `answer` function that gives `responses` in order, and then repeats the last."""
    queue = list(responses)
    return lambda _: queue.pop(0) if len(queue) > 1 else queue[0]


def create_reasoning_script(opening, closing, reasoning_length=2000):
    """Return an `answer` function that honours the token limit. With no `closing`, reasoning has its own field."""

    def answer(request):
        remaining = request["max_completion_tokens"] - reasoning_length
        reasoning = " hmm," * min(reasoning_length, request["max_completion_tokens"])
        story = " ".join(STORY.split()[: max(remaining, 0)])
        finish_reason = "stop" if story == STORY else "length"
        if closing is None:
            return create_body(story, finish_reason, reasoning_content=reasoning)
        return create_body(opening + reasoning + (closing + story if story else ""), finish_reason)

    return answer


def test_requests_are_concurrent_and_replies_keep_their_order(serve):
    barrier = Barrier(4, timeout=20)
    endpoint, _ = serve(lambda text: (barrier.wait(), text.upper())[1], concurrency=4)
    assert endpoint.generate_replies(create_chats(*"abcdefgh"), 5) == list("ABCDEFGH")


def test_failures_are_retried_and_finished_replies_are_not_requested_again(serve):
    failures = {"b": 2, "c": 4}

    def answer(text):
        failures[text] = failures.get(text, 0) - 1
        return (429, {"message": "slow down"}) if failures[text] >= 0 else text

    endpoint, requests = serve(answer, retries=2, concurrency=1, revision="step-100")
    with pytest.raises(BlindingError, match="slow down"):
        endpoint.generate_replies(create_chats(*"abc"), 5)
    requests.clear()
    assert endpoint.generate_replies(create_chats(*"abc"), 5) == list("abc")
    assert {request["messages"][0]["content"] for request in requests} == {"c"}


def test_only_the_named_key_is_sent_and_it_is_never_printed_or_saved(serve, monkeypatch, tmp_path):
    monkeypatch.setenv("OPENAI_API_KEY", "for-someone-else")
    monkeypatch.delenv("BLINDING_API_KEY", raising=False)
    endpoint, requests = serve(str)
    endpoint.generate_replies(create_chats("a"), 5)
    assert "someone" not in requests[0]["key"]
    monkeypatch.setenv("BLINDING_API_KEY", "sesame")
    endpoint, requests = serve(
        lambda text: "fine" if text == "a" else (401, {"message": "sesame is wrong"}), revision="1"
    )
    with pytest.raises(BlindingError, match="Put the key in BLINDING_API_KEY") as raised:
        endpoint.generate_replies(create_chats("a", "b"), 5)
    assert requests[0]["key"] == "Bearer sesame" and "sesame" not in str(raised.value)
    assert not any("sesame" in path.read_text() for path in tmp_path.rglob("*.json"))


def test_replies_are_reused_only_under_the_same_revision(serve, tmp_path):
    endpoint, _ = serve(create_script(*"12345"))

    def get_reply(revision):
        return Endpoint("mock", endpoint.url, Cache(tmp_path), revision=revision).generate_replies(
            create_chats("a"), 5
        )[0]

    assert [endpoint.generate_replies(create_chats("a"), 5)[0] for _ in range(2)] == ["1", "2"]
    assert [get_reply(revision) for revision in ("old", "old", "new", None)] == ["3", "3", "4", "5"]


@pytest.mark.parametrize("require_complete", [True, False])
@pytest.mark.parametrize(
    "response",
    [
        create_body(""),
        create_body(None),
        create_body("Once", "length"),
        create_body(STORY, "content_filter"),
        create_body(f"<think>{STORY}"),
        create_body(f"<think>{STORY}", "length"),
        create_body(f"thought\n{STORY}"),
        create_body(STORY, "length", reasoning_content=STORY),
        create_body(None, "length", reasoning=STORY),
        create_body(STORY, "length"),  # possibly reasoning that the chat template opened
        (400, {"code": "content_filter", "message": "No."}),
        (400, {"code": "data_inspection_failed", "message": "No."}),
        (400, {"code": "cyber_policy", "message": "No."}),
        (400, {"code": "invalid_request_error", "message": "Content Exists Risk"}),
        (403, {"code": 403, "message": "The input was flagged."}),
        (200, {"code": "content_policy_violation", "message": "No."}),
        (400, {"code": "context_length_exceeded", "message": "No."}),
    ],
)
def test_an_incomplete_reply_is_none_and_is_requested_again(serve, response, require_complete):
    responses = {"a": response}
    endpoint, _ = serve(lambda text: "fine" if text == "b" else responses["a"], revision="1", retries=0)
    with pytest.warns(UserWarning, match="no reply to 1 of 2 prompts"):
        assert endpoint.generate_replies(create_chats("a", "b"), 24, require_complete=require_complete) == [
            None,
            "fine",
        ]
    responses["a"] = "recovered"
    assert endpoint.generate_replies(create_chats("a"), 24, require_complete=require_complete) == ["recovered"]


@pytest.mark.parametrize(
    ("response", "quotation"),
    [
        ((200, {"code": 503, "message": "No capacity"}), "No capacity"),
        ((200, "Backend crashed"), "Backend crashed"),
        (create_body("Verdict: B", "error"), '"finish_reason": "error"'),
        (create_body("Verdict: B", "abort"), '"finish_reason": "abort"'),
    ],
)
def test_an_error_inside_status_200_is_retried_and_then_quoted(serve, response, quotation):
    endpoint, _ = serve(create_script(response, response, response, "Verdict: A"), retries=1, revision="1")
    with pytest.raises(BlindingError, match=quotation):
        endpoint.predict_verdicts(create_chats("a"))
    assert endpoint.predict_verdicts(create_chats("a")) == [1]


@pytest.mark.parametrize(
    ("response", "quotation"),
    [
        ({"status": "alive"}, "lack /v1.*alive"),
        ((400, {"message": "Unknown role"}), "Unknown role"),
        ((404, {"message": "No such model"}), "No such model"),
        ((307, "Moved"), "status 307"),
    ],
)
def test_other_failures_raise_after_one_request(serve, response, quotation):
    endpoint, requests = serve(lambda _: response)
    with pytest.raises(BlindingError, match=quotation):
        endpoint.generate_replies(create_chats("a"), 5)
    assert len(requests) == 1


def test_list_content_and_refusals_are_read_as_text(serve):
    parts = [{"type": "reasoning", "text": "B?"}, {"type": "text", "text": "Verdict"}, {"type": "text", "text": ": A"}]
    endpoint, _ = serve(create_script(create_body(parts), create_body(None, refusal="I cannot.")), concurrency=1)
    assert endpoint.generate_replies(create_chats("a", "b"), 5) == ["Verdict: A", "I cannot."]


@pytest.mark.parametrize(("opening", "closing"), [*REASONING_FORMATS, ("", "</think>"), ("", None)])
def test_reasoning_finishes_and_the_story_keeps_its_length(serve, opening, closing):
    endpoint, _ = serve(create_reasoning_script(opening, closing), pass_request=True)
    assert endpoint.generate_replies(create_chats("a"), 24) == [STORY]
    assert endpoint.generate_replies(create_chats("a"), 24, require_complete=False) == [STORY[:104]]


@settings(derandomize=True, max_examples=100, deadline=None)
@given(st.sampled_from(REASONING_FORMATS), st.text("ab \n.", max_size=20), st.integers(0, 80))
def test_no_truncation_of_a_reply_exposes_its_reasoning(delimiters, reasoning, length):
    opening, closing = delimiters
    remainder = f"{reasoning}{closing}Paris"
    assert extract_answer(opening + remainder) == "Paris"
    assert "Paris".startswith(extract_answer(opening + remainder[:length]) or "")


@settings(derandomize=True, max_examples=100, deadline=None)
@given(st.text("ab \n", max_size=80), st.integers(1, 20))
def test_truncated_text_is_a_bounded_prefix(text, token_count):
    truncated = truncate_text(text, token_count)
    assert text.startswith(truncated) and len(truncated) <= 4.4 * token_count + 0.5


def test_an_unfinished_story_from_a_model_without_reasoning_is_truncated_and_not_cached(serve, tmp_path):
    endpoint, requests = serve(lambda text: create_body(STORY, "length") if text == "a" else "4", revision="1")
    assert endpoint.generate_replies(create_chats("a"), 24, require_complete=False) == [STORY[:104]]
    assert len(requests) == 2 and not list(tmp_path.rglob("*.json"))


def test_with_no_reasoning_tokens_the_server_truncates(serve):
    endpoint, requests = serve(lambda _: create_body("Once upon", "length"), reasoning_tokens=0)
    assert endpoint.generate_replies(create_chats("a"), 2, require_complete=False) == ["Once upon"]
    assert [request["max_completion_tokens"] for request in requests] == [2]


@pytest.mark.parametrize("parameter", ["max_completion_tokens", "max_tokens", "temperature", "seed"])
def test_a_rejected_parameter_is_sent_at_most_once(serve, recwarn, parameter):
    def answer(request):
        return (400, {"message": f"Unsupported parameter: '{parameter}'"}) if parameter in request else "fine"

    endpoint, requests = serve(answer, pass_request=True, concurrency=1)
    assert endpoint.generate_replies(create_chats("a", "b"), 5, temperature=0.5) == ["fine", "fine"]
    assert len(requests) <= 3 and len(requests[-1].keys() & {"max_tokens", "max_completion_tokens"}) == 1
    has_warning = any(f"rejects the parameter {parameter}" in str(warning.message) for warning in recwarn)
    assert has_warning == (parameter in ("temperature", "seed"))


def test_a_rejected_option_of_the_user_is_an_error(serve):
    endpoint, _ = serve(lambda _: (400, {"message": "Bad temperature"}), options={"temperature": 9})
    with pytest.raises(BlindingError, match="Bad temperature"):
        endpoint.generate_replies(create_chats("a"), 5)


def test_the_token_limit_is_reduced_to_fit_the_context(serve):
    def answer(request):
        is_too_large = request["max_completion_tokens"] > 300
        return (400, {"message": "'max_completion_tokens' is too large."}) if is_too_large else "fine"

    assert serve(answer, pass_request=True)[0].generate_replies(create_chats("a"), 24) == ["fine"]


def test_openai_variables_reach_only_their_base_url(serve, monkeypatch):
    for name in ("API_KEY", "ADMIN_KEY", "ORG_ID", "PROJECT_ID", "WEBHOOK_SECRET"):
        monkeypatch.setenv(f"OPENAI_{name}", f"private-{name}")
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "X-Token: private-1\nAuthorization: private-2\nUser-Agent: private-3")
    monkeypatch.setenv("BLINDING_API_KEY", "named-key")
    base, base_requests = serve(str)
    monkeypatch.setenv("OPENAI_BASE_URL", base.url)
    other, other_requests = serve(str)
    for endpoint in (base, other):
        endpoint.generate_replies(create_chats("a"), 5)
    assert "private" not in json.dumps(other_requests) and len(other_requests) == len(base_requests) == 1
    assert {"private-ORG_ID", "private-1"} <= set(base_requests[0]["headers"].values())
    assert base_requests[0]["key"] == other_requests[0]["key"] == "Bearer named-key"


@pytest.mark.skipif(not CASES.exists(), reason="the scripted replies in ../shared are absent")
def test_shared_scripts_end_in_their_final_reply(serve):
    paths = sorted(CASES.glob("*.json"))
    assert paths
    for path in paths:
        case = json.loads(path.read_text())
        script = create_script(*(response["body"] for response in case["responses"]))

        def answer(request, parameter=case.get("reject_parameter"), script=script):  # noqa: B008
            return (400, {"message": f"Unknown field {parameter}"}) if parameter in request else script(request)

        assert serve(answer, pass_request=True)[0].generate_replies(create_chats("a"), 24) == ["Verdict: A"], path.name
