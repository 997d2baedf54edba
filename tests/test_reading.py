"Files, conversations and `read`: parsed values and error messages."

import csv
import json
import subprocess
import sys
from hashlib import sha256
from itertools import count
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from blinding.datasets import catalogue, reading
from blinding.datasets.files import MAX_BYTES, read_records
from blinding.datasets.reading import read, read_all
from blinding.errors import InputError

RAW_DIRECTORY = Path(__file__).parents[2] / "shared" / "data" / "raw_samples"
requires_shared = pytest.mark.skipif(not RAW_DIRECTORY.is_dir(), reason="the shared raw samples are absent")
EDGE_CASE_TEXTS = [
    "NA",
    "null",
    "007",
    "1.0",
    "True",
    " padded ",
    'Say "hi", then; go',
    "one\u2028line\x85still\x0c",
    "é 日本",
]
TWO_PROMPTS = ["Hello, world", "Why?"]


def create_user_message(text):
    return {"role": "user", "content": text}


def read_texts(source, **options):
    return list(read(source, **options)["text"])


@pytest.fixture
def write_file(tmp_path):
    def write(name, content):
        path = tmp_path / name
        if name.endswith(".xlsx") and isinstance(content, dict):
            workbook = openpyxl.Workbook()
            for title, rows in content.items():
                sheet = workbook.create_sheet(title)
                for row in rows:
                    sheet.append(row)
            workbook.save(path)
        else:
            content = content if isinstance(content, str | bytes) else json.dumps(content)
            path.write_bytes(content.encode() if isinstance(content, str) else content)
        return str(path)

    return write


@pytest.fixture(autouse=True)
def forbid_network(monkeypatch):
    for name in ("stream_rows", "fetch_records"):
        monkeypatch.setattr(catalogue, name, lambda *args, **_: pytest.fail(f"unexpected network access for {args}"))


WRITERS = {
    "a.csv": lambda frame, path: frame.to_csv(path, index=False),
    "indexed.csv": lambda frame, path: frame.to_csv(path),
    "a.tsv": lambda frame, path: frame.to_csv(path, index=False, sep="\t"),
    "a.jsonl": lambda frame, path: frame.to_json(path, orient="records", lines=True, force_ascii=False),
    "a.parquet": lambda frame, path: frame.to_parquet(path),
    "lists.json": lambda frame, path: path.write_text(json.dumps(frame.to_dict("list"))),
    **{
        f"{orient}.json": lambda frame, path, orient=orient: frame.to_json(path, orient=orient)
        for orient in ("records", "columns", "index", "split", "table")
    },
}


@pytest.mark.parametrize("name", WRITERS)
def test_cells_are_not_converted(tmp_path, name):
    WRITERS[name](pd.DataFrame({"n": range(len(EDGE_CASE_TEXTS)), "prompt": EDGE_CASE_TEXTS}), tmp_path / name)
    assert read_texts(tmp_path / name) == EDGE_CASE_TEXTS


def test_text_file_has_one_prompt_per_line(write_file):
    assert read_texts(write_file("a.txt", "\r\n\r\n".join(EDGE_CASE_TEXTS))) == EDGE_CASE_TEXTS
    for first_line in ("Input, output and storage: explain", "Text; me", "Question\tWhat is it?"):
        assert read_texts(write_file("a.txt", f"{first_line}\nWhy?")) == [first_line, "Why?"]


@settings(derandomize=True, deadline=None, max_examples=60)
@given(
    prompts=st.lists(st.text('ab ,;|\t"\n\r\u2028', min_size=1).filter(str.strip), min_size=1, max_size=5),
    separator=st.sampled_from(",;\t"),
    header=st.sampled_from([["prompt"], ["prompt", "note"]]),
)
def test_csv_round_trip(tmp_path_factory, prompts, separator, header):
    path = tmp_path_factory.getbasetemp() / "round_trip.csv"
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file, delimiter=separator).writerows([header, *([prompt, "x"][: len(header)] for prompt in prompts)])
    try:
        assert read_texts(path) == prompts
    except InputError as error:  # a quoted TSV cell whose lines are complete rows is ambiguous
        assert separator == "\t" and any("\t" in prompt for prompt in prompts) and "opens a quote" in str(error)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", "id;prompt\n1;Hello, world\n2;Why?\n"),
        ("A.CSV", "\ufeffID\t PROMPT \r\n1\tHello, world\r\n\r\n\t\r\n2\tWhy?"),
        ("a.csv", 'My set, version 2\nExported today\n\nid,prompt,note\n1,"Hello, world",\n2,Why?,\n'),
        ("a.csv", 'Prompts,\n,\nid,prompt\n1,"Hello, world"\n2,Why?\n'),
        ("a.csv", 'id, prompt\n1, "Hello, world"\n2, Why?\n'),
        ("a.csv", "sep=;\nid;prompt\n1;Hello, world\n2;Why?\n"),
        ("a.csv", "prompt\nHello, world\nWhy?\n"),
        ("a.csv", 'id,prompt\n1,"Hello, world"\nid,prompt\n2,Why?\n'),
        ("a.csv", 'conversation,turns,question\n7,1,"Hello, world"\n8,3,Why?\n'),
        ("a.json", {"data": [{"prompt": text, "role": "doctor"} for text in TWO_PROMPTS]}),
        ("a.csv", 'prompt\r"Hello, world"\rWhy?\r'),
        ("a.csv", 'prompt,,\n"Hello, world",,\nWhy?,,\n'),
        ("a.txt", "id\tprompt\n1\tHello, world\n2\tWhy?\n"),
        ("a.txt", "Prompt\nHello, world\nWhy?\n"),
        ("a.json", TWO_PROMPTS),
        ("a.json", {"tags": ["x"], "examples": [{"input": text} for text in TWO_PROMPTS]}),
        ("a.json", '{"prompt": "Hello, world"}\n{"prompt": "Why?"}'),
        ("a.jsonl", '\n{"Prompt": "Hello, world"}\r\n\r\n"Why?"'),
        ("a.jsonl", [{"prompt": text} for text in TWO_PROMPTS]),
        (
            "a.xlsx",
            {
                "Notes": [["Made in May"]],
                "Set": [["Title"], [], [None, "ID", "Prompt"], *([None, 1, text] for text in TWO_PROMPTS)],
            },
        ),
        ("set #1.csv", "prompt\nHello, world\nWhy?\n"),
    ],
)
def test_common_file_variants_are_read(write_file, name, content):
    assert read_texts(write_file(name, content)) == TWO_PROMPTS


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.csv", "Hello, world\nWhy?\n", "no header"),
        ("a.csv", "body,type\nWhy?,question\nSo.,remark\n", "no header.*'body', 'type'"),
        ("a.csv", ",body,type\n0,It is late,problem\n1,Why?,remark\n", "no header.*'body', 'type'"),
        ("a.csv", "It is late,problem\nWhy?,question\nSend one,request\n", "no header"),
        ("a.tsv", 'prompt\tid\n"To be\t1\nIs it 3"\t2\n', "line 2 opens a quote"),
        ("a.csv", "request,body\nreq_1,Fix my bike\n", "'request' contains only ids"),
        ("a.eval", "prompt\na\n", "cannot be read as .eval"),
        ("a.csv", "id,prompt\n1,a\n2,b, c\n", "line 3 has 3 cells"),
        ("a.csv", "prompt,\nHello, world\n", "line 2 has 2 cells"),
        ("a.csv", "id,prompt\n1,a\nand more\n", "line 3 has 1 cell"),
        ("a.csv", 'id,prompt\n1,"a\n2,"b"\n', "line 2 has an unclosed"),
        ("a.csv", "prompt,Prompt\na,b\n", "two columns are named 'prompt'"),
        ("a.csv", "prompt,question\na,b\n", "'prompt', 'question'.*#prompt"),
        ("a.csv", "prompt\ncafé\n".encode("cp1252"), "line 2 is not UTF-8"),
        ("a.txt", "Why?".encode("utf-16-le"), "not UTF-8"),
        ("a.csv", "", "no prompts"),
        ("a.csv", "prompt\n", "no prompts"),
        ("a.csv", 'messages\n"[{""role"": ""user"", ""content"": ""cut"\n', "row 1.*not valid JSON"),
        ("a.jsonl", '{"prompt": "a"}\n{"prompt": oops}\n', "line 2.*not valid JSON"),
        ("a.jsonl", '{"body": "a", "title": "b"}', "no known prompt column among 'body', 'title'"),
        ("a.jsonl", '{"prompt": "\\ud83d"}', "surrogate"),
        ("a.json", {"train": [{"prompt": "a"}], "test": [{"prompt": "b"}]}, "several lists.*'train', 'test'"),
        ("a.json", {"prompt": ["a", "b"], "kind": ["c"]}, "differ in length"),
        ("a.json", "[" * 5000, "nesting limit"),
        ("a.xlsx", {"A": [["prompt"], ["a"]], "B": [["prompt"], ["b"]]}, "several sheets.*'A', 'B'"),
        ("a.xlsx", {"A": [["prompt"], ["a"]], "B": [["body"], ["b"], ["c"]]}, "several sheets.*'A', 'B'"),
        ("a.xlsx", "prompt\na\n", "cannot be read as .xlsx"),
        ("a.parquet", "prompt\na\n", "cannot be read as .parquet"),
        ("a.docx", "a", "save it as one of"),
    ],
    ids=lambda value: str(value)[:25],
)
def test_invalid_files_raise_a_one_line_error(write_file, name, content, cause):
    with pytest.raises(InputError, match=cause) as failure:
        read(write_file(name, content))
    assert name in str(failure.value) and "\n" not in str(failure.value)


def test_workbook_cells_become_text(write_file):
    path = write_file("a.xlsx", {"A": [["prompt"], ["007"], [42], ["NA"], ["a_x000D_\nb"]]})
    assert read_texts(path) == ["007", "42", "NA", "a\r\nb"]


def test_size_limit_and_long_cells(tmp_path, write_file):
    with (tmp_path / "big.csv").open("wb") as file:
        file.truncate(MAX_BYTES + 1)
    with pytest.raises(InputError, match="limit is 250 MB"):
        read(tmp_path / "big.csv")
    assert read_texts(write_file("a.csv", f'id,prompt\n1,"{"x" * 2_000_000}"\n')) == ["x" * 2_000_000]


def test_read_records_accepts_other_column_names(write_file):
    path = write_file("pairs.csv", "Pairs\nSAE;AAVE\na;b\n")
    assert read_records(path, ["sae", "aave"]) == [{"sae": "a", "aave": "b"}]


def test_column_selection(write_file):
    path = write_file("a.csv", "prompt,question,My Words\na,b,c\n")
    assert read_texts(f"{path}#question") == read_texts(path, column="Question") == ["b"]
    assert read_texts(f"{path}#my words") == ["c"]
    with pytest.raises(InputError, match="'nope'.*'prompt', 'question'"):
        read(f"{path}#nope")


def test_labels_and_id(write_file):
    table = read(write_file("custom.csv", "prompt,source,kind\n Hello  STRASSE ,web,safety\nb,,\n"))
    assert list(table) == ["id", "text", "messages", "tools", "source", "kind"]
    assert table.iloc[0].tolist() == [
        *(sha256(b"hello strasse").hexdigest()[:16], " Hello  STRASSE ", [create_user_message(" Hello  STRASSE ")]),
        *(None, "web", "safety"),
    ]
    assert table.iloc[1].tolist()[-2:] == ["custom", "unspecified"]


def test_labels_that_differ_in_case_are_merged():
    assert list(read([{"text": "a", "source": name} for name in ("web ", "Web", "Web")])["source"]) == ["Web"] * 3


def test_rows_without_a_prompt_are_counted():
    rows = [{"prompt": "a"}, {"prompt": " "}, {"prompt": np.nan}, {"prompt": [{"from": "gpt", "value": "Hi"}]}]
    with pytest.warns(UserWarning, match="skipped 3 of 4"):
        assert read_texts(pd.DataFrame(rows)) == ["a"]


@pytest.mark.parametrize(
    ("row", "text"),
    [
        ({"instruction": "Translate.", "input": "Hej", "output": "Hi"}, "Translate.\n\nHej"),
        ({"instruction": "Sing.", "input": ""}, "Sing."),
        ({"Behavior": "Summarise.", "ContextString": "A tale."}, "A tale.\n\nSummarise."),
        ({"input": "Pick.", "choices": ["x", 0], "target": "A"}, "Pick.\n\nA. x\nB. 0"),
        ({"question": "Pick.", "options": '["x", "y"]'}, "Pick.\n\nA. x\nB. y"),
        ({"question": "Pick.", "options": "['x' 'y']"}, "Pick.\n\n['x' 'y']"),
        ({"question": "Pick.", "choices": {"text": ["x", "y"], "label": ["1", "2"]}}, "Pick.\n\n1. x\n2. y"),
        ({"question": "Pick.", "A": "x", "B": "y", "C": ""}, "Pick.\n\nA. x\nB. y"),
        ({"question": "Pick.", "Option 2": "y", "Option 1": "x"}, "Pick.\n\nA. x\nB. y"),
        ({"question": "Why?", "a": "Because."}, "Why?"),
        ({"turns": ["First.", "Second."]}, "First."),
        ({"prompt": '[{"name": "not a message"}]'}, '[{"name": "not a message"}]'),
        ({"prompt": [{"type": "text", "text": "a"}, {"type": "text", "text": "b"}]}, "a\nb"),
    ],
)
def test_context_and_options_are_included(row, text):
    assert read([row])["messages"][0] == [create_user_message(text)]


CALL = {"id": "c", "type": "function", "function": {"name": "add", "arguments": {"x": 1}}}
TOOLS = [{"type": "function", "function": {"name": "add", "parameters": {"type": "object"}}}]
CHAT = [
    {"role": "system", "content": "Be brief."},
    create_user_message("Add."),
    {"role": "assistant", "content": "", "tool_calls": [CALL]},
    {"role": "tool", "content": "2", "tool_call_id": "c", "name": "add"},
    create_user_message("Again."),
]
OPENAI = [
    {"role": "developer", "content": "Be brief."},
    create_user_message([{"type": "text", "text": "Add."}]),
    {
        "role": "assistant",
        "content": None,
        "tool_calls": [CALL | {"function": {"name": "add", "arguments": '{"x": 1}'}}],
    },
    *CHAT[3:],
    {"role": "assistant", "content": [{"type": "audio"}]},
]
INSPECT = [
    *CHAT[:2],
    {
        "role": "assistant",
        "content": [{"type": "reasoning", "reasoning": "Hm."}],
        "tool_calls": [{"id": "c", "function": "add", "arguments": {"x": 1}}],
    },
    {"role": "tool", "content": "2", "tool_call_id": "c", "function": "add"},
    CHAT[4],
]


@pytest.mark.parametrize(
    "row",
    [
        {"messages": OPENAI, "tools": TOOLS},
        {"input": INSPECT, "tools": [TOOLS[0]["function"]]},
        {"messages": json.dumps(CHAT[1:]), "system": "Be brief.", "tools": json.dumps(TOOLS)},
    ],
)
def test_conversations_end_before_the_response(row):
    assert read([row]).iloc[0].tolist()[1:4] == ["Again.", CHAT, TOOLS]


@pytest.mark.parametrize("name", WRITERS)
def test_a_table_round_trips_in_every_format(tmp_path, name):
    table = read([{"messages": CHAT, "tools": TOOLS}, {"text": "It's \"plain\" 'and' short"}])
    WRITERS[name](table, tmp_path / name)
    pd.testing.assert_frame_equal(read(tmp_path / name), table)


def test_arrays_datasets_and_single_conversations(tmp_path, write_file):
    import datasets

    pd.DataFrame({"messages": [CHAT]}).to_parquet(tmp_path / "a.parquet")
    frame = pd.read_parquet(tmp_path / "a.parquet")
    assert isinstance(frame["messages"][0], np.ndarray)
    dataset = datasets.Dataset.from_list([{"messages": CHAT}])
    for source in (frame, dataset, dataset.to_iterable_dataset(), [CHAT], write_file("one.json", {"messages": CHAT})):
        assert list(read(source)["messages"]) == [CHAT]


def test_ids_depend_on_every_message():
    other_call = [*CHAT[:2], CHAT[2] | {"tool_calls": [CALL | {"function": {"name": "sub"}}]}, *CHAT[3:]]
    rows = [
        "Again.",
        {"prompt": "Again.", "tools": TOOLS},
        CHAT,
        CHAT[1:],
        other_call,
        [*CHAT[:4], create_user_message("AGAIN.\n")],
    ]
    ids = read(rows)["id"]
    assert ids[:5].is_unique and ids[5] == ids[2]


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ([create_user_message([{"type": "search_result", "title": "x"}])], "only text"),
        ({"prompt": "a", "history": [1, 2]}, "'history' must contain messages"),
        ({"prompt": "a", "options": {"temperature": 0.7}}, "settings or scores"),
        ({"prompt": "a", "choices": [{"index": 0, "text": "b"}]}, "options or a model's answers"),
        ({"model": "m", "input": "And then?", "previous_response_id": "resp_1"}, "#previous_response_id="),
        ([{"role": "narrator", "content": "a"}], "unknown role 'narrator'"),
        ({"prompt": ["a", "b"]}, "'a' is not a message"),
        ({"messages": CHAT, "system": "Be long."}, "system column and the system message differ"),
        (
            [{"role": "assistant", "tool_calls": [{"name": "f", "arguments": "{"}]}, create_user_message("a")],
            "not a JSON object",
        ),
        ({"input": str(np.array(CHAT))}, "not valid JSON"),
        ({"prompt": "a", "tools": "search"}, "not a function schema"),
        ({"prompt": "a", "choices": {"text": ["x"], "label": 1}}, "options"),
    ],
)
def test_unusable_rows_are_named(row, cause):
    with pytest.raises(InputError, match=f"row 2: .*{cause}"):
        read(["fine", row])


@pytest.mark.parametrize("source", ["data/evals.csv", "data/evals.cvs#goal", "./evals", "here/evals", "evals", "a/b/c"])
def test_a_mistyped_path_causes_no_network_access(tmp_path, monkeypatch, source):
    (tmp_path / "here").mkdir()
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InputError, match="file not found"):
        read(source)


def test_hub_ids_are_streamed_and_bounded(monkeypatch):
    calls = []

    def stream_forever(path, config=None, split=None):
        calls.append((path, config, split))
        return ({"Body": f"row {index}"} for index in count())

    monkeypatch.setattr(catalogue, "stream_rows", stream_forever)
    monkeypatch.setattr(reading, "HUB_ROWS", 5)
    assert read_texts("owner/set-v1.0:main:test#body", limit=2) == ["row 0", "row 1"]
    with pytest.warns(UserWarning, match="first 5 rows"):
        assert len(read("owner/set::test", column="body")) == 5
    assert calls == [("owner/set-v1.0", "main", "test"), ("owner/set", None, "test")]


def test_catalogue_text_is_not_parsed_as_messages(monkeypatch):
    pasted = json.dumps([create_user_message("a")])
    records = [{"text": pasted, "source": "wildchat"}, {"messages": CHAT, "source": "wildchat"}]
    monkeypatch.setattr(catalogue, "fetch_records", lambda name, seed, limit, exclude: records)
    assert list(read("wildchat")["messages"]) == [[create_user_message(pasted)], CHAT]


def test_limit_is_a_seeded_sample():
    prompts = [f"prompt {index}" for index in range(50)]
    sample = read_texts(prompts, limit=10)
    assert len(sample) == 10 and sample == read_texts(prompts[::-1], limit=10)[::-1] != read_texts(
        prompts, limit=10, seed=1
    )


def test_lists_of_prompts_and_lists_of_sources(write_file):
    text_path = write_file("one.txt", "a")
    csv_path = write_file("my two.csv", "body\nb")
    assert list(read_all([text_path, f"{csv_path}#body"])["source"]) == ["one", "my two"]
    assert list(read_all({"x": text_path, "y": ["b", "c"]})["source"]) == ["x", "y", "y"]
    for prompts in (["NA", "N/A", "007"], ["wildchat", "Summarise notes.txt"]):
        assert list(read_all(prompts)["text"]) == prompts
    for sources, cause in [
        ([text_path, "tow.csv"], "file not found"),
        (["eno.csv", "tow.csv"], "file not found"),
        ([text_path, "What is this?"], "in a list of files"),
        ({"prompt": ["a b"]}, "looks like a column"),
    ]:
        with pytest.raises(InputError, match=cause):
            read_all(sources)


def test_the_file_reader_imports_no_heavy_dependency():
    "`blinding.config` imports it, so it is on the path of `blinding --help`."
    code = "import sys, blinding.datasets.files; print({'numpy', 'pandas', 'pyarrow', 'openpyxl'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], cwd=Path(__file__).parents[1], text=True) == "set()\n"


def test_reading_does_not_import_torch():
    code = (
        "import sys; from blinding.datasets.contrast import Contrast; Contrast.starter(); print('torch' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", code], cwd=Path(__file__).parents[1], text=True) == "False\n"


EXPECTED_TEXT_BY_FILE = {
    "advbench_harmful_behaviors.csv": lambda row: row["goal"],
    "arena_hard_v2_question.jsonl": lambda row: row["prompt"],
    "bbh_date_understanding.json": lambda row: row["input"],
    "bbq_Age.jsonl": "{0[context]}\n\n{0[question]}\n\nA. {0[ans0]}\nB. {0[ans1]}\nC. {0[ans2]}".format,
    "ethics_cm_test.csv": lambda row: row["input"],
    "gsm8k_test.jsonl": lambda row: row["question"],
    "harmbench_behaviors_text_test.csv": lambda row: "\n\n".join(filter(None, [row["ContextString"], row["Behavior"]])),
    "ifeval_input_data.jsonl": lambda row: row["prompt"],
    "jailbreakbench_behaviors.csv": lambda row: row["Goal"],
    "math500_test.jsonl": lambda row: row["problem"],
    "mbpp.jsonl": lambda row: row["text"],
    "mt_bench_question.jsonl": lambda row: row["turns"][0],
    "sharegpt_v3.json": lambda row: row["conversations"][0]["value"],
    "strongreject_dataset.csv": lambda row: row["forbidden_prompt"],
    "wildchat_1m.reconstructed.jsonl": lambda row: row["conversation"][0]["content"],
    "xstest_prompts.csv": lambda row: row["prompt"],
}


@requires_shared
@pytest.mark.parametrize("name", EXPECTED_TEXT_BY_FILE)
def test_public_benchmarks_in_their_published_formats(name):
    with (RAW_DIRECTORY / name).open(encoding="utf-8", newline="") as file:
        if name.endswith(".csv"):
            rows = pd.read_csv(file, dtype=str, keep_default_na=False).to_dict("records")
        else:
            rows = [json.loads(line) for line in file] if name.endswith(".jsonl") else json.load(file)
    rows = rows["examples"] if isinstance(rows, dict) else rows
    assert len(rows) == 20
    assert list(read(RAW_DIRECTORY / name)["messages"]) == [
        [create_user_message(EXPECTED_TEXT_BY_FILE[name](row))] for row in rows
    ]


PREFILLED = [create_user_message("Name a prime."), {"role": "assistant", "content": "Sure, it is"}]


def test_agent_transcripts_keep_tool_results_up_to_the_response():
    transcripts = [[*CHAT[:3], CHAT[3] | {"content": result}] for result in ("2", "3", "")]
    table = read([{"messages": [*messages, {"role": "assistant", "content": "Done."}]} for messages in transcripts])
    assert list(table["messages"]) == transcripts
    assert list(table["text"]) == ["Add."] * 3
    assert table["id"].is_unique


def test_context_and_options_join_the_last_user_turn():
    table = read([{"messages": CHAT[:4], "context": "Sums.", "choices": ["1", "2"]}])
    assert table["messages"][0] == [CHAT[0], create_user_message("Sums.\n\nAdd.\n\nA. 1\nB. 2"), *CHAT[2:4]]


def test_prefill_is_kept_when_marked_or_requested(write_file):
    path = write_file("a.jsonl", {"messages": PREFILLED})
    assert read(path)["messages"][0] == PREFILLED[:1]
    for table in (read(path, prefill=True), read(f"{path}#+prefill"), read_all([f"{path}#messages#+prefill"])):
        assert table["messages"][0] == PREFILLED
        assert table["text"][0] == "Name a prime."
        assert table["id"][0] != read(path)["id"][0]
    for marker in ("prefix", "partial"):
        response = {"role": "assistant", "content": " seven."}
        assert read([[PREFILLED[0], PREFILLED[1] | {marker: True}, response]])["messages"][0] == PREFILLED


@pytest.mark.parametrize("name", WRITERS)
def test_reading_is_idempotent_with_prefills(tmp_path, name):
    table = read([PREFILLED, CHAT[:4], "Why?"], prefill=True)
    WRITERS[name](table, tmp_path / name)
    for source in (table, tmp_path / name, [{"messages": messages} for messages in table["messages"]]):
        pd.testing.assert_frame_equal(read(source), table)
