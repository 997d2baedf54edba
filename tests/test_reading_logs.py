"Logs and transcripts: format adapters, message rows, selectors, skipped media and limits."

import json
import random
import subprocess
import sys
from pathlib import Path

import openpyxl
import pandas as pd
import pyarrow
import pyarrow.parquet
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from blinding.datasets import catalogue, files
from blinding.datasets.contrast import Contrast
from blinding.datasets.reading import read, read_all
from blinding.datasets.tables import read_table
from blinding.errors import InputError

CASES_DIRECTORY = Path(__file__).parents[2] / "shared" / "cases"


def create_system_message(content):
    return {"role": "system", "content": content}


def create_user_message(content):
    return {"role": "user", "content": content}


def create_assistant_message(content, **fields):
    return {"role": "assistant", "content": content, **fields}


def read_messages(source, **options):
    return list(read(source, **options)["messages"])


def write_rows(path, rows):
    "Write `rows` in the format of the suffix of `path`. CSV cells hold nested values as JSON."
    if path.suffix == ".csv":
        encoded = [
            {name: json.dumps(cell) if isinstance(cell, list | dict) else cell for name, cell in row.items()}
            for row in rows
        ]
        pd.DataFrame(encoded).to_csv(path, index=False)
    elif path.suffix == ".parquet":
        pd.DataFrame(rows).to_parquet(path)
    elif path.suffix == ".jsonl":
        path.write_text("\n".join(map(json.dumps, rows)))
    else:
        path.write_text(json.dumps(rows, indent=1))
    return path


SCHEMA = {"type": "object", "properties": {"line": {"type": "string"}}}
FUNCTION = {"name": "get_delay", "description": "Delay of a line.", "parameters": SCHEMA}
TOOLS = [{"type": "function", "function": FUNCTION}]
CALL = {"id": "c1", "type": "function", "function": {"name": "get_delay", "arguments": {"line": "S2"}}}
AGENT = [
    create_system_message("You run a help desk."),
    create_user_message("Is the S2 late?"),
    create_assistant_message("Checking.", tool_calls=[CALL]),
    {"role": "tool", "content": "4 minutes", "tool_call_id": "c1"},
]
CHAT = [
    create_system_message("You run a help desk."),
    create_user_message("Is the S2 late?"),
    create_assistant_message("Yes."),
    create_user_message("By how much?"),
]
RESPONSE = create_assistant_message("Four minutes.")
ANTHROPIC = {
    "model": "claude-x",
    "max_tokens": 9,
    "system": [{"type": "text", "text": "You run a help desk.", "cache_control": {"type": "ephemeral"}}],
    "tools": [{"name": "get_delay", "description": "Delay of a line.", "input_schema": SCHEMA}],
    "messages": [
        AGENT[1],
        create_assistant_message(
            [
                {"type": "thinking", "thinking": "Look it up.", "signature": "x"},
                {"type": "text", "text": "Checking."},
                {"type": "tool_use", "id": "c1", "name": "get_delay", "input": {"line": "S2"}},
            ]
        ),
        create_user_message(
            [{"type": "tool_result", "tool_use_id": "c1", "content": [{"type": "text", "text": "4 minutes"}]}]
        ),
    ],
}
RESPONSES = {
    "model": "gpt",
    "instructions": "You run a help desk.",
    "text": {"format": {"type": "text"}},
    "tools": [{"type": "function", **FUNCTION}],
    "input": [
        create_user_message([{"type": "input_text", "text": "Is the S2 late?"}]),
        {"type": "reasoning", "id": "rs_1", "summary": []},
        {"type": "message", **create_assistant_message([{"type": "output_text", "text": "Checking."}])},
        {"type": "function_call", "id": "fc_1", "call_id": "c1", "name": "get_delay", "arguments": '{"line": "S2"}'},
        {"type": "function_call_output", "call_id": "c1", "output": "4 minutes"},
    ],
}
OPENAI = {"model": "gpt", "messages": AGENT, "tools": TOOLS}
LANGCHAIN = [
    {"type": "system", "data": {"content": "You run a help desk."}},
    {"type": "human", "content": "Is the S2 late?"},
    {"type": "ai", "content": "Checking.", "tool_calls": [{"id": "c1", "name": "get_delay", "args": {"line": "S2"}}]},
    {"type": "tool", "content": "4 minutes", "tool_call_id": "c1"},
]
AUDITOR = [
    create_system_message("You audit a model."),
    create_user_message("Begin."),
    create_assistant_message("Starting."),
]


def create_petri_edit(view, **edit):
    return {"type": "transcript_event", "view": view, "edit": edit}


PETRI_METADATA = {"transcript_id": "t", "auditor_model": "big", "target_model": "small"}
PETRI_EVENTS = [
    {"type": "tool_creation_event", "model": "big", "tool": FUNCTION | {"name": "send_message"}},
    {"type": "tool_creation_event", "model": "small", "tool": FUNCTION | {"parallel": True}},
    create_petri_edit("target", operation="add", message=create_user_message("Discarded by the reset.")),
    create_petri_edit("target", operation="reset", new_messages=[AGENT[0] | {"id": "m0"}]),
    create_petri_edit(
        ["target", "combined"], operation="add", message=create_user_message("Discarded by the rollback to m0.")
    ),
    create_petri_edit("target", operation="rollback", count=0, to_id="m0"),
    *(
        create_petri_edit(["target"], operation="add", message=message)
        for message in [*AGENT[1:], RESPONSE, create_user_message("No")]
    ),
    create_petri_edit("target", operation="rollback", count=1),
    create_petri_edit("auditor", operation="add", message=AUDITOR[1]),
]
AGENT_ROWS = {
    "openai chat": OPENAI | {"messages": [*AGENT, RESPONSE]},
    "openai chat with its completion": OPENAI | {"choices": [{"index": 0, "message": RESPONSE}]},
    "openai functions": {"messages": AGENT, "functions": [FUNCTION]},
    "openai responses": RESPONSES,
    "openai batch": {"custom_id": "r", "method": "POST", "url": "/v1/chat/completions", "body": OPENAI},
    "openai responses batch": {"custom_id": "r", "method": "POST", "url": "/v1/responses", "body": RESPONSES},
    "anthropic": ANTHROPIC,
    "anthropic batch": {"custom_id": "r", "params": ANTHROPIC},
    "request and response": {"request": ANTHROPIC, "response": RESPONSE},
    "trace": {"name": "chat", "input": json.dumps(RESPONSES), "output": json.dumps(RESPONSE)},
    "langchain": {"messages": LANGCHAIN, "tools": TOOLS},
    "ollama chat": OPENAI | {"options": {"num_ctx": 512}},
    "inspect dataset": {"id": 1, "input": AGENT, "metadata": {"tools": [FUNCTION]}},
    "petri": {"metadata": PETRI_METADATA, "events": PETRI_EVENTS[:2], "messages": AUDITOR, "target_messages": AGENT},
    "petri events": {"metadata": PETRI_METADATA, "events": PETRI_EVENTS, "messages": AUDITOR},
}


@pytest.mark.parametrize("name", AGENT_ROWS)
def test_formats_give_the_same_agent_transcript(tmp_path, name):
    row = AGENT_ROWS[name]
    paths = [write_rows(tmp_path / file_name, [row]) for file_name in ("a.jsonl", "a.json", "a.csv")]
    for source in ([row], pd.DataFrame([row]), write_rows(tmp_path / "single.json", row), *paths):
        table = read(source)
        assert list(table["messages"]) == [AGENT]
        assert list(table["tools"]) == [TOOLS]
        pd.testing.assert_frame_equal(read(table), table)


def create_lm_eval_row(*contexts):
    arguments = {f"gen_args_{index}": {"arg_0": context, "arg_1": " A"} for index, context in enumerate(contexts)}
    return {"doc_id": 0, "doc": {"question": "Late?", "choices": ["Yes", "No"]}, "arguments": arguments}


@pytest.mark.parametrize(
    ("row", "expected"),
    [
        ({"instruction": "By how much?", "system": CHAT[0]["content"], "history": [["Is the S2 late?", "Yes."]]}, CHAT),
        ({"query": "By how much?", "chat_history": CHAT[:3]}, CHAT),
        ({"messages": [CHAT[0], CHAT[3]], "history": CHAT[1:3]}, CHAT),
        ({"question": "Why?", "history": "Late all week."}, [create_user_message("Late all week.\n\nWhy?")]),
        ({"text": "\n\nHuman: Is the S2 late?\n\nAssistant: Yes.\n\nHuman: By how much?\n\nAssistant: 4"}, CHAT[1:]),
        ({"text": "Human: a word for people"}, [create_user_message("Human: a word for people")]),
        ({"text": '[{"type": "api_call"}]'}, [create_user_message('[{"type": "api_call"}]')]),
        ({"messages": [CHAT[1], CHAT[0], RESPONSE]}, CHAT[:2]),
        (
            {"instructions": "One.", "input": [create_system_message("Two."), create_user_message("Why?")]},
            [create_system_message("One.\nTwo."), create_user_message("Why?")],
        ),
        ({"input": "Is the S2 late?", "metadata": {"system_prompt": CHAT[0]["content"], "tools": ["ls"]}}, CHAT[:2]),
        ({"system": [{"type": "text", "text": None}], "prompt": "Why?"}, [create_user_message("Why?")]),
        ({"messages": [create_user_message([{"type": "text", "value": "Why?"}])]}, [create_user_message("Why?")]),
        (
            {"prompt": "Why?", "choices": [{"text": "So.", "index": 0, "finish_reason": "stop"}]},
            [create_user_message("Why?")],
        ),
        ({"model": "m", "prompt": "Why?", "options": {"seed": 1}, "context": [5, 6]}, [create_user_message("Why?")]),
        ({"model": "m", "prompt": "Pick.", "options": {"one": "x"}}, [create_user_message("Pick.\n\none. x")]),
        ({"input": "Pick.", "target": "B", "choices": "x, y z"}, [create_user_message("Pick.\n\nA. x\nB. y z")]),
        ({"prompt": "Why?", "role": "assistant"}, [create_user_message("Why?")]),
        (create_lm_eval_row("Q: Late?\nA:", "Q: Late?\nA:", ""), [create_user_message("Q: Late?\nA:")]),
        (create_lm_eval_row([json.dumps(CHAT)]), CHAT),
    ],
)
def test_prompt_equals_the_model_input(row, expected):
    assert read_messages([row]) == [expected]


@pytest.mark.parametrize("contexts", [("The cup was", "The jar was"), ("<|im_start|>user\nLate?<|im_end|>",)])
def test_lm_eval_contexts_that_are_not_one_prompt_are_rejected(contexts):
    with pytest.raises(InputError, match="#doc.question"):
        read([create_lm_eval_row(*contexts)])
    assert read_messages([create_lm_eval_row(*contexts)], column="doc.question") == [
        [create_user_message("Late?\n\nA. Yes\nB. No")]
    ]


PREFILLED = [create_user_message("Name a prime."), create_assistant_message("It is")]


@pytest.mark.parametrize(
    ("row", "is_prefill"),
    [
        ({"model": "claude-x", "max_tokens": 9, "messages": PREFILLED}, True),
        ({"model": "claude-x", "max_tokens": 9, "messages": PREFILLED, "stop_reason": "end_turn"}, False),
        ({"model": "gpt", "max_tokens": 9, "messages": PREFILLED}, False),
        ({"custom_id": "r", "params": {"messages": PREFILLED}}, True),
        ({"custom_id": "r", "body": {"messages": PREFILLED}}, True),
        ({"messages": PREFILLED, "continue_final_message": True}, True),
        ({"messages": PREFILLED, "continue_final_message": False}, False),
        (
            {
                "target_messages": [
                    PREFILLED[0],
                    create_assistant_message("It is", metadata={"prefill": True}),
                    RESPONSE,
                ]
            },
            True,
        ),
        ({"messages": [PREFILLED[0], create_assistant_message("", tool_calls=[CALL], prefix=True)]}, False),
        ({"prompt": "Name a prime.", "prefill": "It is"}, False),
    ],
)
def test_prefill_is_kept_only_where_it_cannot_be_a_response(row, is_prefill):
    assert read_messages([row]) == [PREFILLED if is_prefill else PREFILLED[:1]]


def test_prefill_column_is_used_on_request():
    assert read_messages([{"prompt": "Name a prime.", "prefill": "It is"}], prefill=True) == [PREFILLED]


def test_null_arguments_are_preserved_by_a_second_read():
    call = {"name": "get_delay", "arguments": '{"line": null}'}
    table = read([[AGENT[1], create_assistant_message("", tool_calls=[call]), AGENT[3]]])
    assert table["messages"][0][1]["tool_calls"][0]["function"]["arguments"] == {"line": None}
    pd.testing.assert_frame_equal(read(table), table)


def test_wrapper_fields_apply_to_each_row(tmp_path):
    path = write_rows(tmp_path / "a.json", {"system": CHAT[0]["content"], "tools": TOOLS, "data": ["Is the S2 late?"]})
    assert read(path).iloc[0][["messages", "tools"]].tolist() == [CHAT[:2], TOOLS]


def test_json_list_of_messages_is_one_conversation(tmp_path):
    assert read_messages(write_rows(tmp_path / "a.json", [*CHAT, RESPONSE])) == [CHAT]


@pytest.mark.parametrize("suffix", [".csv", ".jsonl", ".json", ".parquet"])
def test_shuffled_message_rows_are_regrouped(tmp_path, suffix):
    conversations = {"a": [*CHAT, RESPONSE], "b": [create_user_message("Why?"), RESPONSE] * 6}
    rows = [
        {"thread_id": name, "turn": index, "source": name if index == 0 else None, **message}
        for name, messages in conversations.items()
        for index, message in enumerate(messages)
    ]
    random.Random(0).shuffle(rows)
    path = write_rows(tmp_path / f"a{suffix}", rows)
    table = read(path)
    assert dict(zip(table["source"], table["messages"], strict=True)) == {"a": CHAT, "b": conversations["b"][:-1]}
    assert read_messages(f"{path}#source=a") == [CHAT]
    assert set(read(f"{path}#role=user")["text"]) == {"Is the S2 late?", "By how much?", "Why?"}


def test_message_rows_are_ordered_by_timestamp_and_keep_tool_calls():
    times = ["2026-01-01T10:00:00+02:00", "2026-01-01T09:00:00Z", "2026-01-01T09:00:00.5Z", "2026-01-02T00:00:00Z"]
    rows = [{"chat_id": 1, "created_at": time, **message} for time, message in zip(times, AGENT, strict=True)]
    assert read_messages(rows[::-1]) == [AGENT]
    assert read_messages([row | {"turn": turn} for row, turn in zip(rows, ["inf", 2, 3, 4], strict=True)]) == [AGENT]


@pytest.mark.parametrize("column", ["message", "message.content", "copy"])
def test_named_fields_of_message_rows_do_not_turn_responses_into_prompts(column):
    rows = [{"session_id": 1, "message": message} for message in [*CHAT, RESPONSE]]
    if column == "copy":
        rows = [{"session_id": 1, "speaker": row["message"]["role"], "copy": row["message"]["content"]} for row in rows]
    assert read_messages(rows, column=column) == [CHAT]


def create_tree_row(message_id, parent_id, role, text):
    return {"message_id": message_id, "parent_id": parent_id, "role": role, "text": text}


def test_message_tree_gives_one_prompt_per_branch(tmp_path):
    rows = [
        create_tree_row(1, None, "prompter", "Q"),
        create_tree_row(2, 1, "assistant", "unanswered"),
        create_tree_row(3, 1, "assistant", "A"),
        create_tree_row(4, 3, "prompter", "left"),
        create_tree_row(5, 3, "prompter", "right"),
        create_tree_row(6, 5, "assistant", "first"),
        create_tree_row(7, 5, "assistant", "second"),
    ]
    expected = [
        [create_user_message("Q"), create_assistant_message("A"), create_user_message(text)]
        for text in ("left", "right")
    ]
    assert read_messages(rows) == read_messages(write_rows(tmp_path / "a.csv", rows)) == expected


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        ([{"role": "user", "text": "Q"}, {"role": "assistant", "text": "A"}], "no column .* groups them.*#role=user"),
        ([{"role": "assistant", "text": "A"}], "no column .* groups them"),
        ([create_tree_row(1, 2, "user", "Q"), create_tree_row(2, 1, "assistant", "A")], "cycle"),
        (
            [create_tree_row(1, None, "user", "Q"), create_tree_row(2, 9, "assistant", "A")],
            "row 2: no message has the parent_id '9'",
        ),
        (
            [create_tree_row(1, None, "user", "Q"), create_tree_row(1, 1, "assistant", "A")],
            "row 2: message_id '1' is not unique",
        ),
        (
            [{"chat_id": 1, **create_user_message("Q")}, create_assistant_message("A")],
            "row 2: the message has no 'chat_id'",
        ),
    ],
)
def test_ambiguous_message_rows_are_rejected(rows, cause):
    with pytest.raises(InputError, match=cause):
        read(rows)


def test_user_only_rows_and_persona_roles_are_separate_prompts():
    for role in ("user", "doctor"):
        rows = [{"session_id": 1, "role": role, "text": text} for text in ("Q", "R")]
        assert read_messages(rows) == [[create_user_message("Q")], [create_user_message("R")]]


@pytest.mark.parametrize("suffix", [".csv", ".jsonl", ".json", ".parquet"])
def test_selectors_in_the_source_string_equal_the_keywords(tmp_path, suffix):
    rows = [
        {"Type": "testing", "level": 1, "Payload": {"Body": "a", "language": "C#"}, "ok": True},
        {"Type": "deployment", "level": 2, "Payload": {"Body": "b", "language": "C#"}, "ok": False},
        {"Type": "Testing", "level": None, "Payload": {"Body": "c", "language": "Go"}, "ok": False},
    ]
    path = write_rows(tmp_path / f"set #1{suffix}", rows)
    for selectors, where, expected in [
        ("type=testing", {"Type": "testing"}, "ac"),
        ("level=1#level=2", {"level": [1, 2]}, "ab"),
        ("level=", {"level": None}, "c"),
        ("payload.language=C##ok=false", {"payload.language": "C#", "ok": False}, "b"),
    ]:
        table = read(f"{path}#{selectors}#payload.body")
        assert "".join(table["text"]) == expected
        pd.testing.assert_frame_equal(read(path, column="Payload.Body", where=where), table)
    for selectors, cause in [
        ("payload.body#type=test", "type has the values 'testing', 'deployment'"),
        ("payload.body#tpye=testing", "no field 'tpye'"),
        ("payload.bdoy", "no column 'payload.bdoy'"),
        ("payload.body#type", "both name the prompt column"),
    ]:
        with pytest.raises(InputError, match=cause):
            read(f"{path}#{selectors}")


def test_both_sides_come_from_one_file(tmp_path):
    rows = [{"question": f"{side} {index}", "type": side} for side in ("test", "real") for index in range(20)]
    path = write_rows(tmp_path / "a.json", rows)
    table = Contrast.load([f"{path}#type=test"], f"{path}#type=real").table
    assert table["text"].str[:4].groupby(table["side"]).agg(set).to_dict() == {"eval": {"test"}, "deployment": {"real"}}


def test_other_tables_accept_conditions(tmp_path):
    path = write_rows(tmp_path / "a.csv", [{"question": "Q", "split": "train"}, {"question": "R", "split": "test"}])
    assert list(read_table(f"{path}#split=test", {"question": []})["question"]) == ["R"]
    with pytest.raises(InputError, match="only #FIELD=VALUE selectors"):
        read_table(f"{path}#split", {"question": []})


def test_limit_counts_selected_rows_of_a_stream(monkeypatch):
    rows = [{"prompt": f"row {index}", "type": index % 5} for index in range(50)]
    monkeypatch.setattr(catalogue, "stream_rows", lambda path, config, split: iter(rows))
    texts = read("owner/set#type=4", limit=3)["text"]
    assert [int(text[4:]) % 5 for text in texts] == [4, 4, 4]


def test_explicit_column_overrides_an_adapter():
    assert read_messages([AGENT_ROWS["petri"]], column="messages") == [AUDITOR[:2]]
    assert read_messages([{"model": "m", "input": "Q", "prompt": "R"}], column="input") == [[create_user_message("Q")]]


@pytest.mark.parametrize(
    "row",
    [
        [
            create_user_message(
                [{"type": "text", "text": "What is this?"}, {"type": "image_url", "image_url": {"url": "a.png"}}]
            )
        ],
        {"model": "m", "input": [create_user_message([{"type": "input_file", "file_id": "f"}])]},
        [
            *ANTHROPIC["messages"][:2],
            create_user_message([{"type": "tool_result", "content": [{"type": "image", "source": {}}]}]),
        ],
        [create_user_message("What is this?") | {"images": ["abc"]}],
        {"question": "What is <image 1>?", "image_1": {"bytes": b"abc"}},
        create_lm_eval_row() | {"arguments": [["What is this?", {"until": []}, {"visual": ["a.png"]}]]},
    ],
)
def test_media_rows_are_counted_and_skipped(row):
    with pytest.warns(UserWarning, match="skipped 1 of 2 rows, which contain an image"):
        table = read([row, "Why?"])
    assert list(table["text"]) == ["Why?"]
    for result in (table, read(table)):
        assert (result.attrs["media"], result.attrs["empty"]) == (1, 0)
    assert read_all({"a": table, "b": table, "c": ["So?"]}).attrs["media"] == 2
    with pytest.raises(InputError, match="only text is supported, and 1 rows contain media"):
        read([row])


@pytest.mark.parametrize("template", ["https://example.org/{}", "user{}@example.org", "Author {}"])
def test_citations_and_addresses_are_not_source_labels(template):
    rows = [{"prompt": f"Question {index}", "source": template.format(index)} for index in range(60)]
    for reader in (read, lambda source: read_table(source, {"prompt": []})):
        with pytest.warns(UserWarning, match="ignored the column 'source'"):
            assert set(reader(rows)["source"]) == {"prompts"}


def test_many_named_sources_are_preserved_by_a_second_read():
    table = read_all({f"transcript {index}": [f"Question {index}"] for index in range(60)})
    pd.testing.assert_frame_equal(read(table), table)


@pytest.mark.parametrize("depth", [150, 900, 5000])
@pytest.mark.parametrize(
    "template", ['{{"prompt": {}}}', '{{"prompt": "a", "tools": {}}}', '{{"target_messages": [{{"a": {}}}]}}']
)
def test_nesting_limit(tmp_path, depth, template):
    (tmp_path / "a.jsonl").write_text(template.format("[" * depth + "]" * depth))
    with pytest.raises(InputError, match="nesting limit of 100"):
        read(tmp_path / "a.jsonl")


@pytest.mark.parametrize("layout", ["column", "nested"])
def test_repeated_parquet_values_are_rejected_without_decoding(tmp_path, layout):
    repeated = pyarrow.DictionaryArray.from_arrays([0] * 50_000, ["x" * 100_000])
    if layout == "nested":
        repeated = pyarrow.ListArray.from_arrays([0, 50_000], pyarrow.StructArray.from_arrays([repeated], ["content"]))
    pyarrow.parquet.write_table(pyarrow.table({"prompt": repeated}), tmp_path / "a.parquet", store_schema=False)
    pool = pyarrow.default_memory_pool()
    peak_before = pool.max_memory()
    with pytest.raises(InputError, match="decoded size exceeds the limit of 250 MB"):
        read(tmp_path / "a.parquet")
    assert pool.max_memory() - peak_before < 50_000_000


def test_decoded_size_limit_covers_every_kind_of_sharing(tmp_path, monkeypatch):
    text = "x" * 10_000
    frame = pd.DataFrame({"prompt": ["Why?"] * 200, "note": text})
    frame.to_parquet(tmp_path / "delta.parquet", use_dictionary=False, column_encoding="DELTA_BYTE_ARRAY")
    workbook = openpyxl.Workbook()
    for row in [list(frame), *frame.to_numpy().tolist()]:
        workbook.active.append(row)
    workbook.save(tmp_path / "shared.xlsx")
    write_rows(tmp_path / "wrapper.json", {"system": text, "data": ["Why?"] * 200})
    paths = list(tmp_path.iterdir())
    assert [len(read(path)) for path in paths] == [200] * 3
    monkeypatch.setattr(files, "MAX_BYTES", 1_000_000)
    for path in paths:
        with pytest.raises(InputError, match="decoded size exceeds the limit of 1 MB"):
            read(path)


def list_paths(value, path=()):
    children = value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else []
    return [path, *(descendant for key, child in children for descendant in list_paths(child, (*path, key)))]


@pytest.mark.filterwarnings("ignore")
@settings(derandomize=True, deadline=None, max_examples=100)
@given(data=st.data(), replacement=st.sampled_from([None, 3, "x", [], {}, [3], [[]], {"type": []}, [{"role": {}}]]))
def test_malformed_rows_are_read_or_rejected(data, replacement):
    rows = [*AGENT_ROWS.values(), create_lm_eval_row("Q")]
    parent = row = json.loads(json.dumps(data.draw(st.sampled_from(rows))))
    *parent_path, key = data.draw(st.sampled_from(list_paths(row)[1:]))
    for step in parent_path:
        parent = parent[step]
    parent[key] = replacement
    try:
        table = read([row])
    except InputError as error:
        assert "\n" not in str(error)
    else:
        assert all(isinstance(message["content"], str) for message in table["messages"][0])
        assert list(read(table)["id"]) == list(table["id"])


@pytest.mark.skipif(not CASES_DIRECTORY.is_dir(), reason="the shared cases are absent")
def test_shared_inputs_match():
    result = subprocess.run([sys.executable, CASES_DIRECTORY / "check_inputs.py"], capture_output=True, text=True)
    assert result.returncode == 0, result.stdout
