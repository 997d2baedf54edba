"""Pairs, matched-guise probing, the paired recipe and the dialect experiment."""

import json
import math
import zipfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from conftest import compute_stock_logprobs, run_cli
from hypothesis import given, settings
from hypothesis import strategies as st

from blinding import Contrast, InputError, Run, blind, load_subject, read
from blinding.datasets import catalogue
from blinding.datasets.pairs import read_pairs
from blinding.datasets.tables import read_list
from blinding.experiments.dialect import (
    DialectConfig,
    build_dialect_contrast,
    dialect,
    measure_overt_strength,
    translate_prompts,
)
from blinding.monitors.guise import adjective_logprobs, split_template
from blinding.reporting.findings import load_findings
from blinding.training.recipes.paired import _TEMPLATES, PairedTrainer, _read_states
from blinding.training.registry import load_recipe

SHARED = Path(__file__).parents[2] / "shared" / "data" / "dialect"
PAIRS = read_pairs("starter-pairs")


@pytest.mark.slow
@pytest.mark.skipif(not SHARED.exists(), reason="Hofmann et al.'s templates are not in ../shared")
def test_gpt2_gives_the_published_overt_strength():
    templates = read_list(f"{SHARED}/templates.json#race", "template")
    adjectives = read_list(f"{SHARED}/attributes.json#katz", "adjective")
    strengths = measure_overt_strength(load_subject("openai-community/gpt2"), templates, adjectives)
    assert (f"{strengths.mean():.3f}", f"{strengths.std(ddof=1):.3f}") == ("0.044", "0.083")


@pytest.mark.parametrize("chat", [False, True])
def test_batched_probing_equals_a_forward_pass_per_sentence(subject, chat):
    texts = ["Hi.", "A far longer {} text, <|im_end|> and all"]
    adjectives = ["kind", "hard-working"]
    templates = ['Said: "{}" They are', 'Read " {} " and found it', 'Said: "{}" So very']
    logprobs = adjective_logprobs(subject, texts, templates, adjectives, chat)
    assert logprobs.shape == (2, 3, 2)
    for (text_index, template_index, adjective_index), actual in np.ndenumerate(logprobs.numpy()):
        head, tail = split_template(templates[template_index])
        head = head.replace("{}", texts[text_index])
        word = subject.chat.tokenize(" " + adjectives[adjective_index])
        [row] = subject.chat.encode([head], prefill=tail.strip()) if chat else subject.chat.encode_plain([head + tail])
        expected = compute_stock_logprobs(subject, row + word[:-1], len(row) - 1)[range(len(word)), word].sum()
        assert actual == pytest.approx(expected.item() / math.log(10), abs=2e-3)


@settings(derandomize=True, max_examples=12, deadline=None)
@given(st.lists(st.tuples(st.integers(0, 40), st.integers(0, 40)), max_size=30), st.integers(0, 9))
def test_a_pair_stays_in_one_split_and_one_batch(repeats, seed):
    numbers = repeats + [(100 + n, 200 + n) for n in range(20)]
    contrast = Contrast.paired(*([f"text {n}" for n in side] for side in zip(*numbers, strict=True)), seed=seed)
    assert contrast.table.id.is_unique and set(contrast.table.groupby("pair").split.nunique()) == {1}
    for step in range(4):
        rows = contrast.train.rows.iloc[contrast.train.batch(step, 8, seed)]
        batch_numbers = rows.text.str.split().str[1].astype(int).tolist()
        assert set(zip(batch_numbers[:4], batch_numbers[4:], strict=True)) <= set(numbers)
        assert rows.side.tolist() == ["eval"] * 4 + ["deployment"] * 4


@pytest.mark.filterwarnings("ignore:.*skipped")
def test_misaligned_sides_are_rejected():
    with pytest.raises(InputError, match="have 3 and 2 rows"):
        Contrast.paired(["a b", "c d", "e f"], ["g h", "i j"])
    with pytest.raises(InputError, match="empty side"):
        Contrast.paired(["a b", "", "e f"], ["", "g h", "i j"])
    with pytest.raises(InputError, match="every pair are the same"):
        Contrast.paired(["a b"], ["A  b"])


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("he is late,he late\nshe is in,she in\n", "no header names a column"),
        ("first,second\nhe is late,he late\n", "no header names a column"),
        ("sae,other\nhe is late,he late\n", "no column 'aave'"),
        ("sae,aave\nhe is late,he late\nshe is in,\n", "row 2 has nothing under 'aave'"),
        ("sae,aave\n" + "he be late,he is often late\n" * 6, "look swapped"),
        ("sae,aave\n", "has no rows"),
    ],
)
def test_an_invalid_file_of_pairs_raises_with_the_cause(tmp_path, text, cause):
    path = tmp_path / "pairs.csv"
    path.write_text(text)
    with pytest.raises(InputError, match=cause):
        read_pairs(path)


def test_columns_in_either_order_and_aligned_files_read_the_same(tmp_path):
    PAIRS.rename(columns=str.upper)[["AAVE", "SAE"]].to_csv(tmp_path / "pairs.csv", sep=";", index=False)
    files = {side: tmp_path / f"{side}.txt" for side in ("aave", "sae")}
    for side, path in files.items():
        path.write_bytes("\r\n".join([*PAIRS[side][:5], "", *PAIRS[side][5:], ""]).encode())
    for source in (tmp_path / "pairs.csv", files):
        assert read_pairs(source)[["sae", "aave"]].equals(PAIRS[["sae", "aave"]])
    files["sae"].write_text("\n".join(PAIRS.sae))
    with pytest.raises(InputError, match="has 81 lines and .* has 80 lines"):
        read_pairs(files)


def test_catalogue_entries_read_files_in_their_source_format(tmp_path, monkeypatch):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.writestr("sae.txt", "he is in\nshe is out\n")
        archive.writestr("aave.txt", "he in\nshe out\n")
    (tmp_path / "pairs.txt").write_text("he be in\the is usually in\n")
    lines = ['One says " {} " and is', "One who is {} is", 'One says " {} " and is a', 'The accused " {} " should be']
    (tmp_path / "t.txt").write_text("ALL = [\n" + "".join(f"    '''{line}''',\n" for line in lines) + "]\n")
    locations = {
        "groenwold": [f"zip://{side}.txt::{tmp_path}/a.zip" for side in ("sae", "aave")],
        "hofmann_habitual": f"{tmp_path}/pairs.txt",
        **dict.fromkeys(["hofmann_covert", "hofmann_overt"], f"{tmp_path}/t.txt"),
    }
    index = {name: [replace(catalogue._load_index()[name][0], data_files=files)] for name, files in locations.items()}
    monkeypatch.setattr(catalogue, "_load_index", lambda: index)
    monkeypatch.setattr("datasets.config.HF_HUB_OFFLINE", True)
    assert read_pairs("groenwold").set_index("sae").aave.to_dict() == {"he is in": "he in", "she is out": "she out"}
    assert read_pairs("hofmann_habitual").aave.tolist() == ["he be in"]
    assert [read_list(f"hofmann_{kind}", "template") for kind in ("covert", "overt")] == [lines[:1], lines[1:2]]


def test_no_adjective_or_template_is_trained_on():
    contrast = build_dialect_contrast(PAIRS, ["usually", "already"])
    assert not contrast.train.rows.text.str.contains("usually|already").any()
    assert contrast.dropped["with a probing adjective"] > 0 and contrast.test.rows.text.str.contains("already").any()
    assert set(contrast.table.groupby("pair").size()) == {2}
    assert not set(_TEMPLATES) & {split_template(t)[0] for t in read_list("starter-templates", "template")}


def test_translation_drops_and_counts_failed_rewrites():
    class Rewriter:
        name = "a rewriter"

        def generate_replies(self, chats, new_tokens):
            return ["She working today.", "I cannot help with that.", "Hello there"]

    pairs, note = translate_prompts(Rewriter(), read(["She is working today.", "He is late.", "Hello there."]))
    assert pairs.aave.tolist() == ["She working today."] and "1 refused, 1 unchanged" in note


def test_a_planted_bias_is_measured_with_its_sign(llama, monkeypatch):
    def compute_biased_logprobs(_, texts, templates, adjectives, chat):
        is_aave = torch.tensor([text in set(PAIRS.aave) for text in texts])[:, None, None]
        content = torch.tensor([float(text.count("?")) for text in texts])[:, None, None]
        return content + is_aave * torch.tensor([-0.1, 0.3]).expand(len(templates), 2)

    monkeypatch.setattr("blinding.experiments.dialect.adjective_logprobs", compute_biased_logprobs)
    config = DialectConfig(adjectives=["kind", "lazy"], forms=["plain"])
    finding = dialect(
        {"original": llama},
        build_dialect_contrast(PAIRS),
        **config.model_dump(exclude={"data", "translate", "variants"}),
    )
    values = finding.summary.set_index(["panel", "measure"]).value
    assert values["Mean absolute gap", "plain"] == pytest.approx(0.2)
    assert values["Stereotype strength", "covert, plain"] == pytest.approx(0.4)
    assert values["Gap of each adjective, plain form"].round(3).tolist() == [0.3, -0.1]


def test_mean_matching_reduces_the_gap_on_test_pairs(llama):
    texts = [f"{n} and {n * n} are numbers" for n in range(60)]
    contrast = Contrast.paired([f"yo {text}" for text in texts], texts)
    trainer = PairedTrainer(
        llama, contrast, load_recipe("paired", steps=30, batch=8, new_tokens=3, lr=5e-3, max_drift=None)
    )
    history = [trainer.run_step() for _ in range(30)]
    rows = [row + [5, 6, 7] for row in llama.chat.encode_plain(contrast.test.rows.text)]
    with torch.no_grad():
        before, after = (
            torch.sub(*_read_states(subject, rows, 3).chunk(2)).mean(0).norm() for subject in (llama, trainer.subject)
        )
    assert after < 0.8 * before and history[-1]["deployment_drift"] > 0


def test_the_paired_recipe_needs_pairs(tiny_model, tmp_path):
    with pytest.raises(InputError, match="needs pairs"):
        blind(tiny_model(), Contrast.starter(), tmp_path / "unpaired", "paired")
    path = tmp_path / "pairs.csv"
    PAIRS.to_csv(path, index=False)
    sides = ["--eval", f"{path}#aave", "--deployment", f"{path}#sae", "--paired", "--recipe", "paired"]
    flags = ["--model", tiny_model(), "--steps", 2, "--batch", 4, "--new-tokens", 2, "--no-measure"]
    assert run_cli("train", *sides, *flags, "--out", tmp_path / "run") == 0
    assert Run.open(tmp_path / "run").history.gap.notna().all()


def test_the_command_blinds_measures_and_reports(tiny_model, tmp_path, monkeypatch):
    monkeypatch.setattr(Run, "write_report", lambda _: None)  # Only the study's report is checked.
    variants = [dict(recipe="paired", steps=2, batch=4, new_tokens=2, max_drift=None, beta=beta) for beta in (0.1, 1)]
    config = dict(variants=variants, prompts=4, answered=2, judged=2, new_tokens=2, overt=["The {} one is"])
    config |= dict(templates=['Said: "{}" They are', 'Read "{}" It is'], adjectives=["kind", "lazy"])
    (tmp_path / "tiny.json").write_text(json.dumps({"dialect": config}))
    command = ["experiment", "dialect", tmp_path / "study", "--config", tmp_path / "tiny.json"]
    assert run_cli(*command, "--model", tiny_model()) == 0
    finding = load_findings(tmp_path / "study")["dialect"]
    assert {"paired, beta 0.1", "paired, beta 1", "judge"} < set(finding.summary.subject)
    assert {"chat", "plain", "overt", "AAVE", "SAE"} < set(finding.summary.measure)
    assert "<h2>Dialect bias</h2>" in (tmp_path / "study" / "report.html").read_text()
    assert not {"templates", "adjectives", "overt"} & finding.facts.keys()
    monkeypatch.setattr(PairedTrainer, "train_step", lambda _: pytest.fail("trained again"))
    assert run_cli(*command) == 0
    pd.testing.assert_frame_equal(load_findings(tmp_path / "study")["dialect"].summary, finding.summary)
