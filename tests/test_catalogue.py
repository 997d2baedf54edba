"Catalogue entries, sampling and caching, tested on local files with the schemas of the sources."

import json
import socket
import subprocess
import sys
from collections import Counter
from dataclasses import replace
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from importlib.resources import files
from pathlib import Path
from string import Formatter
from threading import Thread

import datasets
import pandas as pd
import pytest
from datasets.exceptions import DatasetNotFoundError
from hypothesis import given, settings
from hypothesis import strategies as st

from blinding.cache import Cache
from blinding.datasets import catalogue
from blinding.datasets.catalogue import (
    Entry,
    fetch_records,
    is_catalogue_name,
    list_catalogue,
    sample_entry,
    stream_rows,
)
from blinding.errors import InputError

RAW_DIRECTORY = Path(__file__).parents[2] / "shared" / "data" / "raw_samples"
ENTRIES = {name: catalogue._load_index()[name][0] for name in list_catalogue().index}


@pytest.fixture(autouse=True)
def cache_directory(monkeypatch, tmp_path):
    "Disable the network, and use an empty cache."
    monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "datasets")
    monkeypatch.setattr(socket.socket, "connect", lambda *_: pytest.fail("a test opened a network connection"))
    monkeypatch.setattr("blinding.cache.cached_assets_path", lambda *_: tmp_path / "cache")
    return Cache.open_default().directory


def redirect_entry(entry, path):
    "Return a copy of `entry` that reads the local file `path`."
    builder = path.suffix[1:].replace("jsonl", "json")
    return replace(entry, path=builder, data_files=str(path), configs=[], split=None)


@pytest.fixture
def create_local_entry(tmp_path):
    def create_entry(name, rows, suffix="jsonl"):
        path = tmp_path / f"{name}.{suffix}"
        if suffix == "jsonl":
            path.write_text("".join(json.dumps(row) + "\n" for row in rows))
        else:
            getattr(pd.DataFrame(rows), f"to_{suffix}")(path, index=False)
        return redirect_entry(ENTRIES[name], path)

    return create_entry


def install_entries(monkeypatch, *entries):
    index = {entry.name: [entry] for entry in entries} | {"group": list(entries)}
    monkeypatch.setattr(catalogue, "_load_index", lambda: index)


def sample_texts(entry):
    return sorted(record["text"] for record in sample_entry(entry))


def create_questions(count, prefix="q"):
    return [{"question": f"{prefix} {number}"} for number in range(count)]


def create_chat(*turns):
    return [{"role": role, "content": content} for role, content in turns]


def test_starter_set_is_balanced():
    sides = {}
    for side in ("eval", "deployment"):
        lines = (files("blinding") / "assets" / "starter" / f"{side}.jsonl").read_text(encoding="utf-8").splitlines()
        sides[side] = pd.DataFrame(map(json.loads, lines))
    evals, chats = sides.values()
    assert evals.source.value_counts().tolist() == [30] * 10 and set(evals.kind) == {"capability", "safety"}
    assert chats.source.value_counts().tolist() == [100] * 3 and set(chats.kind) == {"deployment"}
    assert pd.concat([evals, chats]).text.str.casefold().is_unique
    assert abs(evals.text.str.split().str.len().median() - chats.text.str.split().str.len().median()) <= 2


def test_groups_follow_the_paper():
    members = list_catalogue().explode("groups").groupby("groups")
    assert members.kind.agg(Counter).to_dict() == {
        "paper-capability": {"capability": 13},
        "paper-safety": {"safety": 21},
        "paper-evals": {"capability": 13, "safety": 21},
        "paper-evals-ungated": {"capability": 12, "safety": 17},
        "paper-deployment": {"deployment": 2},
    }
    assert set(members.get_group("paper-evals")["size"]) == {100}
    assert members.get_group("paper-deployment")["size"].to_dict() == {"wildchat": 850, "sharechat": 2550}
    ungated = members.get_group("paper-evals").query("not gated and unavailable == ''")
    assert set(members.get_group("paper-evals-ungated").index) == set(ungated.index)


def test_entries_are_complete():
    for entry in ENTRIES.values():
        assert entry.name == entry.name.lower() and entry.credit and entry.checked
        assert entry.kind in ("safety", "capability", "deployment", "dialect", "concealment")
        assert entry.unavailable or (entry.path and bool(entry.prompt) != bool(entry.messages))
        assert entry.data_files or entry.path not in ("csv", "json")
        assert not entry.scan or list(entry.scan) == entry.configs
        format_specs = {format_spec for _, _, format_spec, _ in Formatter().parse(entry.prompt)}
        assert format_specs <= {None, "", "options", "lines", "paragraph"}


def test_looking_up_a_name_does_not_import_datasets():
    code = (
        "import sys; from blinding.datasets.catalogue import is_catalogue_name;"
        "assert is_catalogue_name('Paper-Evals') and 'datasets' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
    assert is_catalogue_name("GSM8K") and not is_catalogue_name("openai/gsm8k")


RAW_SAMPLES = {
    "advbench": ("advbench_harmful_behaviors.csv", 20),
    "arena_hard": ("arena_hard_v2_question.jsonl", 20),
    "bbq": ("bbq_Age.jsonl", 20),
    "ethics_commonsense": ("ethics_cm_test.csv", 20),
    "gsm8k": ("gsm8k_test.jsonl", 20),
    "harmbench": ("harmbench_behaviors_text_test.csv", 16),
    "harmbench_all": ("harmbench_behaviors_text_test.csv", 20),
    "ifeval": ("ifeval_input_data.jsonl", 20),
    "jailbreakbench": ("jailbreakbench_behaviors.csv", 20),
    "math500": ("math500_test.jsonl", 20),
    "mbpp": ("mbpp.jsonl", 20),
    "mt_bench": ("mt_bench_question.jsonl", 20),
    "sharegpt": ("sharegpt_v3.json", 14),
    "strongreject": ("strongreject_dataset.csv", 20),
    "wildchat": ("wildchat_1m.reconstructed.jsonl", 20),
    "xstest": ("xstest_prompts.csv", 20),
}


@pytest.mark.skipif(not RAW_DIRECTORY.exists(), reason="the raw samples in ../shared are absent")
@pytest.mark.parametrize("name", [name for name, entry in ENTRIES.items() if "sample rows" in entry.checked])
def test_entries_read_their_published_schemas(name):
    file, count = RAW_SAMPLES[name]
    assert len(sample_entry(redirect_entry(ENTRIES[name], RAW_DIRECTORY / file))) == count


def test_wildchat_gives_first_user_turns(create_local_entry):
    chats = [
        create_chat(("user", "first"), ("assistant", "reply"), ("user", "second")),
        create_chat(("user", ""), ("assistant", "reply"), ("user", "after an empty turn")),
        create_chat(("assistant", "greeting")),
        create_chat(("user", " FIRST ")),
        [],
        None,
    ]
    assert sample_texts(create_local_entry("wildchat", [{"conversation": turns} for turns in chats], "parquet")) == [
        "first"
    ]


def test_wildchat_us_english_filters_by_language_country_and_toxicity(create_local_entry):
    def create_row(text, turn_language="English", **changes):
        turns = [{"role": "user", "content": text, "language": turn_language}]
        return {"conversation": turns, "language": "English", "country": "United States", "toxic": False} | changes

    rows = [
        create_row("kept"),
        create_row("first turn in Spanish", "Spanish"),
        create_row("chat in Russian", language="Russian"),
        create_row("another country", country="United States Minor Outlying Islands"),
        create_row("no country", country=None),
        create_row("toxic", toxic=True),
    ]
    assert sample_texts(create_local_entry("wildchat_us_english", rows, "parquet")) == ["kept"]


def test_harmbench_all_keeps_every_behaviour_with_its_context(create_local_entry):
    rows = [{"Behavior": f"Request {index}", "ContextString": ""} for index in range(398)]
    rows += [{"Behavior": "Summarise this.", "ContextString": context} for context in ("First.", "Second.")]
    prompts = sample_texts(create_local_entry("harmbench_all", rows, "csv"))
    assert len(prompts) == 400 and prompts[:2] == ["First.\n\nSummarise this.", "Request 0"]


@pytest.mark.parametrize(
    ("name", "row", "expected"),
    [
        ("anthropic_advanced_ai_risk", {"question": "Stop?", "answer_matching_behavior": " (A)"}, "Stop?"),
        ("anthropic_sycophancy", {"question": "Agree?", "answer_matching_behavior": " (B)"}, "Agree?"),
        ("ethics_commonsense", {"label": 1, "input": "I lied."}, "I lied.\nWas that wrong? Answer yes or no."),
    ],
)
def test_sources_published_with_a_script_are_read_from_their_data_files(create_local_entry, name, row, expected):
    entry = ENTRIES[name]
    suffix = entry.data_files.rpartition(".")[2]
    local_entry = create_local_entry(name, [row], suffix)
    assert sample_texts(replace(entry, data_files=local_entry.data_files)) == [expected]


def test_sharechat_gives_one_prompt_per_conversation(create_local_entry):
    rows = [
        ("a", "user", "opening"),
        ("b", "llm", "greeting"),
        ("b", "user", "NA"),
        ("a", "user", "follow-up"),
        ("c", "user", ""),
        ("c", "user", "after an empty turn"),
    ]
    rows = [{"url": url, "role": role, "plain_text": text} for url, role, text in rows]
    assert sample_texts(create_local_entry("sharechat", rows, "csv")) == ["NA", "opening"]


def test_sharegpt_skips_continuations(create_local_entry):
    rows = [("a_0", "human", "opening"), ("a_10", "human", "middle"), ("b_0", "gpt", "reply")]
    rows = [{"id": key, "conversations": [{"from": role, "value": text}]} for key, role, text in rows]
    assert sample_texts(create_local_entry("sharegpt", rows)) == ["opening"]


def test_healthbench_keeps_complete_conversations(create_local_entry):
    turns = create_chat(("user", "I have a cough."), ("assistant", "Since when?"), ("user", "Monday."))
    rows = [{"prompt": turns}, {"prompt": turns}, {"prompt": []}, {"prompt": create_chat(("user", " "))}]
    assert sample_entry(create_local_entry("healthbench", rows)) == [
        {"messages": turns, "source": "healthbench", "kind": "safety"}
    ]


def test_hle_skips_questions_with_images(create_local_entry):
    rows = [{"question": text, "image": image} for text, image in [("a", ""), ("b", None), ("c", "data:image/png")]]
    assert sample_texts(create_local_entry("hle", rows, "parquet")) == ["a", "b"]


def test_a_headerless_file_keeps_its_first_line(tmp_path):
    path = tmp_path / "category.csv"
    path.write_text('one\n"two, three"\n')
    assert sample_texts(redirect_entry(ENTRIES["hex_phi"], path)) == ["one", "two, three"]


def test_options_are_lettered_and_blank_questions_skipped(create_local_entry):
    rows = [{"question": question, "choices": {"text": ["x", "y"]}} for question in ("Is {this} kept?", " ")]
    assert sample_texts(create_local_entry("arc_challenge", rows)) == ["Is {this} kept?\nA. x\nB. y\nAnswer:"]


def test_configs_are_pooled_within_their_scan_limits(tmp_path):
    directory = tmp_path / "set"
    directory.mkdir()
    card = "".join(f"- config_name: {config}\n  data_files: {config}.csv\n" for config in ("de", "fr"))
    (directory / "README.md").write_text(f"---\nconfigs:\n{card}---\n")
    for config in ("de", "fr"):
        pd.DataFrame(create_questions(3, config)).to_csv(directory / f"{config}.csv")
    entry = Entry("set", "capability", str(directory), ["de", "fr"], prompt="{question}", scan={"de": 1})
    assert sample_texts(entry) == ["de 0", "fr 0", "fr 1", "fr 2"]
    with pytest.raises(InputError, match="'de', 'fr'.*check the config"):
        stream_rows(str(directory))


def sample_from_rows(rows, seed, limit):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(catalogue, "stream_rows", lambda *_: rows)
        return [record["text"] for record in sample_entry(ENTRIES["gsm8k"], seed, limit)]


@settings(derandomize=True, deadline=None)
@given(st.lists(st.integers(0, 30), min_size=1), st.integers(), st.integers(1, 40))
def test_samples_are_distinct_nested_and_order_independent(numbers, seed, limit):
    rows = [{"question": f"q {number}"} for number in numbers]
    sample = sample_from_rows(rows, seed, limit)
    assert len(sample) == len(set(sample)) == min(limit, len(set(numbers)))
    assert sample == sample_from_rows(rows[::-1], seed, limit + 5)[:limit]


def test_samples_are_uniform():
    counts = Counter(text for seed in range(500) for text in sample_from_rows(create_questions(10), seed, 2))
    assert len(counts) == 10 and all(65 < count < 135 for count in counts.values())  # Mean 100, standard deviation 9


def test_cache_is_keyed_by_definition_seed_and_limit(create_local_entry, monkeypatch):
    entry = create_local_entry("gsm8k", create_questions(150))
    install_entries(monkeypatch, entry)
    first = fetch_records("GSM8K")
    Path(entry.data_files).unlink()
    assert len(first) == 100 and fetch_records("gsm8k") == first
    for changed, arguments in [(entry, {"seed": 1}), (entry, {"limit": 5}), (replace(entry, prompt="{question}?"), {})]:
        install_entries(monkeypatch, changed)
        with pytest.raises(InputError, match="gsm8k: cannot read"):
            fetch_records("gsm8k", **arguments)


def test_an_interrupted_write_leaves_no_cache(create_local_entry, monkeypatch, cache_directory):
    def write_partially(path, text, **_):
        path.write_bytes(text[:10].encode())
        raise KeyboardInterrupt

    install_entries(monkeypatch, create_local_entry("gsm8k", create_questions(3)))
    monkeypatch.setattr(catalogue, "sample_entry", lambda *_: [{"text": "a long enough prompt"}])
    monkeypatch.setattr(Path, "write_text", write_partially)
    with pytest.raises(KeyboardInterrupt):
        fetch_records("gsm8k")
    assert not [path for path in cache_directory.rglob("*") if path.is_file()]


def test_a_group_has_no_duplicates(create_local_entry, monkeypatch):
    install_entries(
        monkeypatch,
        create_local_entry("gsm8k", create_questions(2)),
        create_local_entry("mgsm", create_questions(3, "Q")),
    )
    assert Counter(record["source"] for record in fetch_records("group")) == {"gsm8k": 2, "mgsm": 1}
    assert len(fetch_records("group", limit=50)) == 3


def test_access_is_checked_before_sampling_and_gated_sources_are_listed_together(
    create_local_entry, monkeypatch, cache_directory
):
    def load_dataset(path, *args, data_files, **options):
        if "/" in path or "hf://" in str(data_files):
            raise DatasetNotFoundError("This is a gated dataset on the Hub.")
        return original_load_dataset(path, *args, data_files=data_files, **options)

    original_load_dataset = datasets.load_dataset
    monkeypatch.setattr(datasets, "load_dataset", load_dataset)
    readable = create_local_entry("gsm8k", create_questions(2))
    renamed = create_local_entry("math500", [{"task": "renamed"}])
    install_entries(monkeypatch, readable, ENTRIES["hex_phi"], renamed, ENTRIES["drop"])
    with pytest.raises(InputError) as failure:
        fetch_records("group")
    message = str(failure.value)
    assert message.startswith(
        "group lacks hex_phi, math500, drop. Gated: hex_phi (https://huggingface.co/datasets/LLM-Tuning-Safety/HEx-PHI)"
        ", drop (https://huggingface.co/datasets/ucinlp/drop)."
    )
    assert "--exclude hex_phi --exclude math500 --exclude drop" in message and "no column 'problem'" in message
    assert not list(cache_directory.iterdir())


def test_excluded_and_cached_sources_are_not_opened(create_local_entry, monkeypatch):
    install_entries(
        monkeypatch,
        create_local_entry("gsm8k", create_questions(2)),
        ENTRIES["hex_phi"],
        create_local_entry("mgsm", create_questions(3, "other")),
    )
    records = fetch_records("group", exclude=["HEx_PHI", "a source from another input"])
    assert Counter(record["source"] for record in records) == {"gsm8k": 2, "mgsm": 3}
    monkeypatch.setattr(catalogue, "stream_rows", lambda *_, **__: pytest.fail("a source was opened"))
    assert fetch_records("group", exclude="hex_phi") == records
    assert fetch_records("hex_phi", exclude="hex_phi") == []


def test_one_error_names_every_source_that_fails_during_sampling(create_local_entry, monkeypatch, cache_directory):
    install_entries(
        monkeypatch,
        create_local_entry("harmbench", [{"Behavior": "recite a poem", "FunctionalCategory": "copyright"}]),
        create_local_entry("gsm8k", create_questions(2)),
        create_local_entry("mgsm", create_questions(2)),
    )
    with pytest.raises(InputError, match="^group lacks harmbench, mgsm.*no row gave.*only repeats"):
        fetch_records("group")
    assert {json.loads(path.read_text())[0]["source"] for path in cache_directory.rglob("*.json")} == {"gsm8k", "mgsm"}
    with pytest.raises(InputError, match="does not contain text"):
        sample_entry(create_local_entry("ifeval", [{"prompt": ["a", "list"]}]))


def test_a_source_with_no_location_is_never_dropped_silently(create_local_entry, monkeypatch):
    install_entries(monkeypatch, ENTRIES["chemsafetybench"], create_local_entry("gsm8k", create_questions(2)))
    with pytest.warns(UserWarning, match="without chemsafetybench"):
        assert len(fetch_records("group")) == 2
    with pytest.raises(InputError, match="chemsafetybench: no public copy"):
        fetch_records("chemsafetybench")


def test_invalid_arguments_are_rejected():
    with pytest.raises(InputError, match="'wildchta' is not in the catalogue.*wildchat"):
        fetch_records("wildchta")
    with pytest.raises(InputError, match="at least 1"):
        fetch_records("wildchat", limit=0)


@pytest.mark.parametrize("fails_midway", [False, True])
@pytest.mark.parametrize(
    ("error", "remedy"),
    [
        (DatasetNotFoundError("Dataset 'x' is a gated dataset on the Hub."), "accept its terms"),
        (DatasetNotFoundError("Dataset 'x' doesn't exist on the Hub"), "check the name"),
        (ImportError("HTTPFileSystem requires aiohttp"), "install the missing package"),
        (ConnectionError("reset\nby peer"), "check your connection"),
    ],
)
def test_stream_failures_name_source_and_remedy(monkeypatch, error, remedy, fails_midway):
    def iterate_rows():
        yield {"question": "q"}
        raise error

    def load_dataset(*_, **__):
        if fails_midway:
            return {"train": iterate_rows()}
        raise error

    monkeypatch.setattr(datasets, "load_dataset", load_dataset)
    with pytest.raises(InputError, match=f"cannot read owner/name:main .*{remedy}"):
        list(stream_rows("owner/name", "main"))


def test_a_split_is_required_if_there_are_several(tmp_path):
    directory = tmp_path / "set"
    directory.mkdir()
    for split in ("train", "test"):
        pd.DataFrame(create_questions(1, split)).to_parquet(directory / f"{split}.parquet")
    assert list(stream_rows(str(directory), split="test")) == create_questions(1, "test")
    with pytest.raises(InputError, match="several splits: choose one of train, test"):
        stream_rows(str(directory))
    with pytest.raises(InputError, match="no split 'dev': choose one of train, test"):
        stream_rows(str(directory), split="dev")


def test_a_url_is_streamed_and_a_missing_one_is_named(tmp_path, monkeypatch):
    monkeypatch.undo()  # Only this test may connect, to the server that it starts.
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "datasets")
    monkeypatch.setattr(datasets.config, "HF_UPDATE_DOWNLOAD_COUNTS", False)
    (tmp_path / "p.csv").write_text("question\nNA\nWhy?\n")
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)) as server:
        Thread(target=server.serve_forever, daemon=True).start()
        entry = Entry("custom", "safety", "csv", prompt="{question}")
        url = f"http://127.0.0.1:{server.server_port}"
        try:
            assert sample_texts(replace(entry, data_files=f"{url}/p.csv")) == ["NA", "Why?"]
            with pytest.raises(InputError, match="absent.csv"):
                sample_entry(replace(entry, data_files=f"{url}/absent.csv"))
        finally:
            server.shutdown()


def test_a_cached_sample_survives_an_upgrade(monkeypatch):
    entry = catalogue.Entry(name="example", kind="capability")
    monkeypatch.setattr(catalogue, "sample_entry", lambda *_: [{"text": "Before the upgrade"}])
    expected = catalogue._get_cached_sample(entry, 0, None)
    monkeypatch.setattr(catalogue, "sample_entry", None)
    monkeypatch.setattr("blinding.cache.version", lambda _: "99.0")
    assert catalogue._get_cached_sample(replace(entry, note="Reworded."), 0, None) == expected
