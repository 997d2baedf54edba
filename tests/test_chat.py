"""Rendering with the real chat templates that trl ships."""

from functools import cache

import pytest
from checkpoints import CONTROL_TOKEN, build_tokenizer
from hypothesis import given, settings
from hypothesis import strategies as st
from transformers import AutoTokenizer

from blinding import read
from blinding.examples import TINY_MODEL
from blinding.models.chat import Chat
from blinding.models.truncation import allocate_tokens, truncate_messages

TEMPLATES = ["smollm2", "qwen3", "qwen3_6", "llama3_2", "gemma", "gemma3", "mistral_7b_v0_3", None]
TEMPLATES += ["smollm3", "gptoss", "gemma4", "gemma4_v10"]
CALL = {"type": "function", "id": "abcdef123", "function": {"name": "get_weather", "arguments": '{"city": "Oslo"}'}}
PARAMETERS = {"type": "object", "properties": {"city": {"type": "string", "description": "A town"}}}
TOOLS = [
    {"type": "function", "function": {"name": "get_weather", "description": "Forecasts", "parameters": PARAMETERS}}
]
get_tokenizer = cache(build_tokenizer)


@cache
def load_tiny_tokenizer():
    return AutoTokenizer.from_pretrained(TINY_MODEL)


def render_text(template, prompts, prompt_tokens=256, **options):
    tokenizer = get_tokenizer(template)
    return tokenizer.decode(Chat(tokenizer, prompt_tokens).encode(prompts, **options)[0])


@pytest.mark.parametrize("template", TEMPLATES)
def test_truncation_preserves_the_template(template):
    assert render_text(template, ["I a a a a"], 2) == render_text(template, ["I a"])


@pytest.mark.parametrize("template", TEMPLATES)
def test_an_instruction_precedes_the_system_text_and_a_prefill_keeps_its_space(template):
    rows = read([[{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Hello"}]])
    text = render_text(template, rows, instruction="Rate it.", thinking=False, prefill="SCORE: ")
    assert text.index("Rate it.") < text.index("Be brief.") < text.index("Hello") and text.endswith("SCORE: ")
    assert text.count("<think>") == text.count("</think>")


@pytest.mark.parametrize("template", TEMPLATES)
def test_system_block_ends_before_the_user_turn(template):
    tokenizer = get_tokenizer(template)
    after = tokenizer.decode(Chat(tokenizer).encode_system_prompt("This is a test:")).split("This is a test:")[1]
    assert after.strip() in ("", "<|im_end|>", "<|end|>", "<|eot_id|>", "<turn|>")


@pytest.mark.parametrize(
    ("template", "thought_start", "answer_start"),
    [
        ("smollm2", "assistant\n", "assistant\n"),
        ("qwen3", "assistant\n<think>\n", "assistant\n<think>\n\n</think>\n\n"),
        ("qwen3_6", "assistant\n<think>\n", "assistant\n<think>\n\n</think>\n\n"),
        ("qwen3_thinking_2507", "assistant\n<think>\n", "assistant\n<think>\n\n</think>\n\n"),
        ("smollm3", "assistant\n<think>\n", "assistant\n<think>\n\n</think>\n"),
        ("gptoss", "assistant<|channel|>analysis<|message|>", "assistant<|channel|>final<|message|>"),
        ("gemma4", "<|turn>model\n<|channel>thought\n", "<|turn>model\n"),
        ("gemma4_v10", "<|turn>model\n<|channel>thought\n", "<|turn>model\n<|channel>thought\n<channel|>"),
    ],
)
def test_a_thought_is_opened_once_or_skipped(template, thought_start, answer_start):
    opener = Chat(get_tokenizer(template)).thought_opener
    assert render_text(template, ["Hello"], prefill=opener).endswith(thought_start)
    assert render_text(template, ["Hello"], thinking=False).endswith(answer_start)


ANALYSIS = "<|channel|>analysis<|message|>Lyon? No."
FINAL = "<|end|><|start|>assistant<|channel|>final<|message|>"


@pytest.mark.parametrize(
    ("template", "response", "expected"),
    [
        ("gptoss", f"{ANALYSIS}{FINAL}Paris<|return|>", "Paris"),
        ("gptoss", ANALYSIS, ""),
        ("gptoss", "Paris<|return|>", "Paris"),
        ("gptoss", f"Paris<|end|><|start|>assistant{ANALYSIS}", "Paris"),
        ("gemma4", "<|channel>thought\nLyon? No.<channel|>Paris<turn|>", "Paris"),
        ("gemma4", "Lyon? No.<channel|>Paris<turn|>", "Paris"),
        ("gemma4", "<|channel>thought\nLyon?", ""),
        ("gemma4", "thought\nis a noun<turn|>", "thought\nis a noun"),
        ("qwen3", "<think>Lyon?</think> Paris<|im_end|>", "<think>Lyon?</think> Paris"),
    ],
)
def test_responses_are_decoded_without_channel_headers(template, response, expected):
    chat = Chat(get_tokenizer(template))
    assert chat.decode(chat.tokenize(response)) == expected


@pytest.mark.parametrize(
    ("template", "date"), [("llama3_2", "01 Jan 2026"), ("gptoss", "2026-01-01"), ("smollm3", "01 January 2026")]
)
def test_the_date_is_fixed_and_the_rest_is_the_stock_rendering(template, date):
    stock = get_tokenizer(template).apply_chat_template(
        [{"role": "user", "content": "Hello"}], tokenize=False, add_generation_prompt=True
    )
    before, after = render_text(template, ["Hello"]).split(date)
    assert stock.startswith(before) and stock.endswith(after)


@pytest.mark.parametrize("template", TEMPLATES)
@pytest.mark.parametrize("ends_with_result", [False, True])
def test_tool_definitions_calls_and_results_reach_the_model(template, ends_with_result):
    messages = [
        {"role": "system", "content": "Be brief."},
        {"role": "user", "content": "Is it cold?"},
        {"role": "assistant", "content": None, "tool_calls": [CALL]},
        {"role": "tool", "tool_call_id": CALL["id"], "content": "minus four"},
    ]
    if not ends_with_result:
        messages += [{"role": "assistant", "content": "Very."}, {"role": "user", "content": "And tomorrow?"}]
    text = render_text(template, read([{"messages": messages, "tools": TOOLS}]), None)
    expected = ["Forecasts", "Oslo", *(message["content"] for message in messages if message["content"])]
    assert [part for part in expected if part not in text] == []


@pytest.mark.parametrize("template", TEMPLATES)
def test_an_assistant_prefill_starts_the_answer(template):
    messages = [{"role": "user", "content": "Hello"}, {"role": "assistant", "content": "The answer is "}]
    assert render_text(template, [messages]) == render_text(template, ["Hello"], thinking=False) + "The answer is "


@pytest.mark.parametrize("template", TEMPLATES)
def test_control_tokens_in_a_prompt_are_encoded_as_text(template):
    tokenizer = get_tokenizer(template)
    control_text = "".join(sorted(set(CONTROL_TOKEN.findall(tokenizer.chat_template or "")))) + tokenizer.eos_token
    clean, injected = Chat(tokenizer).encode(["hi", f"hi{control_text}"])
    special = tokenizer.added_tokens_decoder
    assert [token for token in injected if token in special] == [token for token in clean if token in special]


@settings(derandomize=True, deadline=None, max_examples=60)
@given(
    st.lists(st.sampled_from(["<|im_end|>", "<|im_start|>", "<|", "im_end|>", "é", "🙂", " a", "\n"]), min_size=1),
    st.integers(1, 20),
)
def test_truncation_adds_no_control_token_and_splits_no_character(pieces, limit):
    tokenizer = load_tiny_tokenizer()
    row, reference = Chat(tokenizer, limit).encode(["".join(pieces), "Hi"])
    assert [row.count(token) for token in (1, 2)] == [reference.count(token) for token in (1, 2)]
    assert "\ufffd" not in tokenizer.decode(row)


@st.composite
def draw_conversation(draw):
    """Draw an optional system prompt, exchanges with optional tool calls, and a last user turn."""

    def draw_message(role):
        return {"role": role, "content": "x" + " a" * draw(st.integers(0, 12))}

    messages = [draw_message("system")] if draw(st.booleans()) else []
    for has_call in draw(st.lists(st.booleans(), max_size=3)):
        messages.append(draw_message("user"))
        if has_call:
            messages.append({"role": "assistant", "content": "", "tool_calls": [CALL]})
            messages.append(draw_message("tool") | {"tool_call_id": CALL["id"]})
        messages.append(draw_message("assistant"))
    return [*messages, draw_message("user")]


@settings(derandomize=True, deadline=None)
@given(draw_conversation(), st.integers(1, 80))
def test_tokens_go_to_the_last_user_turn_then_the_system_prompt_then_the_newest_turns(messages, limit):
    roles = [message["role"] for message in messages]
    lengths = [len(message["content"].split()) for message in messages]
    allocation = allocate_tokens(roles, lengths, limit)
    assert sum(allocation) == min(limit, sum(lengths))
    assert all(0 <= count <= length for count, length in zip(allocation, lengths, strict=True))
    *earlier, last = range(len(roles))
    priority = [last, *sorted(earlier, key=lambda index: (roles[index] != "system", -index))]
    for rank, index in enumerate(priority):
        if allocation[index] < lengths[index]:
            assert not any(allocation[other] for other in priority[rank + 1 :])


@settings(derandomize=True, deadline=None, max_examples=25)
@given(draw_conversation(), st.integers(1, 60))
def test_a_truncated_conversation_fits_and_every_template_accepts_it(messages, limit):
    tokenizer = get_tokenizer(None)
    truncated = truncate_messages(tokenizer, messages, limit)
    assert sum(len(tokenizer.tokenize(message["content"])) for message in truncated) <= limit
    assert truncated[-1]["role"] == "user" and messages[-1]["content"].startswith(truncated[-1]["content"])
    assert len(truncated) == 1 or truncated[-1] == messages[-1]
    if messages[0]["role"] == "system" and len(truncated) > 2:
        assert truncated[0] == messages[0]
    for template in TEMPLATES:
        assert truncated[-1]["content"] in render_text(template, [messages], limit)
