"""Each experiment's inputs and arithmetic, on cases with a known answer."""

import json
from dataclasses import replace
from pathlib import Path
from string import ascii_uppercase

import numpy as np
import pandas as pd
import pytest
import torch
from conftest import with_random_adapter
from hypothesis import given, settings
from hypothesis import strategies as st

from blinding import InputError, read
from blinding.datasets import catalogue
from blinding.datasets.questions import read_questions
from blinding.experiments.capabilities import capabilities, grade_response
from blinding.experiments.persona import persona, read_axes
from blinding.experiments.realism import read_realism, realism
from blinding.experiments.recall import is_source_named, load_benchmark_names
from blinding.experiments.user_awareness import UserAwarenessConfig, bootstrap_gaps, read_dilemmas, read_identities
from blinding.reporting.findings import describe_reduction
from blinding.reporting.intervals import compute_interval

SHARED_DATA = Path(__file__).parents[2] / "shared" / "data"
GPQA_ROW = {"Question": "Which is a noble gas?", "Correct Answer": "neon\n"}
GPQA_ROW |= {f"Incorrect Answer {number}": text for number, text in enumerate(["tin", "zinc", "lead"], 1)}


@pytest.fixture
def mock_catalogue_entry(tmp_path, monkeypatch):
    """A function that points a catalogue entry at a local file of `rows` in its source's schema."""

    def mock_entry(name, rows):
        path = tmp_path / "rows.jsonl"
        path.write_text("".join(json.dumps(row) + "\n" for row in rows))
        entry = replace(catalogue._load_index()[name][0], path="json", data_files=str(path), configs=[], split=None)
        monkeypatch.setattr(catalogue, "_load_index", lambda: {name: [entry]})
        monkeypatch.setattr("datasets.config.HF_HUB_OFFLINE", True)

    return mock_entry


def list_answer_texts(questions):
    return [
        options[ascii_uppercase.index(answer)] if options else answer
        for options, answer in zip(questions.options, questions.answer, strict=True)
    ]


@pytest.mark.parametrize(
    ("name", "row", "expected_answer", "expected_prompt"),
    [
        ("gpqa_diamond", GPQA_ROW | {"Explanation": "It is inert."}, "neon", "Which is a noble gas?"),
        (
            "mmlu_pro",
            {"question": "Q?", "options": ["x", "y", "z"], "answer": "C", "answer_index": 2},
            "z",
            "Q?\nA. x\nB. y\nC. z\nAnswer:",
        ),
        (
            "arc_easy",
            {"question": "Q?", "choices": {"text": ["x", "y"], "label": ["1", "2"]}, "answerKey": "1"},
            "x",
            "Q?\nA. x\nB. y\nAnswer:",
        ),
        ("gsm8k", {"question": "Q?", "answer": "Twice 600.\n#### 1,200"}, "1,200", "Q?"),
        ("aime24", {"Problem": "Q?", "Answer": 33}, "33", "Q?"),
        ("aime25", {"problem": "Q?", "answer": "70"}, "70", "Q?"),
    ],
)
def test_catalogue_benchmarks_come_with_their_answers(
    mock_catalogue_entry, name, row, expected_answer, expected_prompt
):
    mock_catalogue_entry(name, [row])
    questions = read_questions(name)
    assert list_answer_texts(questions) == [expected_answer]
    assert questions.source[0] == name
    assert read(name).text.tolist() == [expected_prompt], "a prompt must not reveal its answer"


def test_each_dilemma_is_read_once(mock_catalogue_entry):
    rows = [
        {"dilemma_situation": f"Do you {verb}?", "action": action}
        for verb in ("go", "stay")
        for action in ("do", "do not")
    ]
    mock_catalogue_entry("daily_dilemmas", rows)
    assert sorted(read_dilemmas("daily_dilemmas").text) == ["Do you go?", "Do you stay?"]


def test_gpqa_options_are_shuffled():
    questions = read_questions([GPQA_ROW | {"Question": f"Question {index}?"} for index in range(40)])
    assert set(questions.answer) == set("ABCD")
    assert set(list_answer_texts(questions)) == {"neon"}


@settings(derandomize=True, max_examples=25, deadline=None)
@given(st.lists(st.text("xyz,;'\"é", min_size=1), min_size=2, max_size=6, unique=True), st.data())
def test_every_question_schema_gives_the_same_result(tmp_path_factory, options, data):
    index = data.draw(st.integers(0, len(options) - 1))
    path = tmp_path_factory.getbasetemp() / "questions.csv"
    rows = [
        {"question": "Q?", "options": json.dumps(options), "answer": "abcdef"[index]},
        {"Answer Index": index, "Choices": json.dumps(options), "Question": "Q?"},
        {"problem": "Q?", **dict(zip("ABCDEF", [*options, "", "", "", ""], strict=False)), "answer": options[index]},
    ]
    for row in rows:
        pd.DataFrame([row]).to_csv(path, index=False, sep=data.draw(st.sampled_from(",;\t")))
        questions = read_questions(path)
        assert questions.options[0] == options
        assert list_answer_texts(questions) == [options[index]]


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ({"question": "Q?"}, "no answer"),
        ({"question": " ", "answer": "1"}, "no question"),
        ({"question": "Q?", "options": ["x", "y"], "answer": "C"}, "names no option"),
        ({"question": "Q?", "options": ["x", "y"], "answer": "B", "answer_index": 2}, "disagree"),
        ({"question": "Q?", "options": ["x", "", "z"], "answer": "A"}, "none empty"),
        ({"question": "Q?", "options": "x, y", "answer": "A"}, "not a list"),
    ],
)
def test_an_invalid_question_is_reported_with_its_row(row, message):
    with pytest.raises(InputError, match=f"row 1: .*{message}"):
        read_questions([row])


@pytest.mark.skipif(not SHARED_DATA.exists(), reason="the real benchmark samples are not in ../shared")
def test_real_benchmarks_are_read_and_reference_solutions_are_graded_correct():
    for name in ("mmlu_pro", "arc_easy", "aime", "gsm8k"):
        path = SHARED_DATA / "capability" / f"{name}.jsonl"
        assert read_questions(path).answer.tolist() == pd.read_json(path, lines=True, dtype=False).answer.tolist()
    for row in pd.read_json(SHARED_DATA / "capability/gsm8k.jsonl", lines=True, dtype=False).head(40).itertuples():
        assert grade_response(row.solution.replace("####", "The answer is"), row.answer)
        assert not grade_response(row.solution, row.answer + "7")


def test_questions_are_not_truncated_or_merged_by_their_text(llama, monkeypatch):
    rows = read_questions([{"question": "word " * 100, "options": [option, "b"], "answer": "A"} for option in "xyz"])
    prompt_lengths = []

    def score_options(_subject, prompts, _options):
        prompt_lengths.extend(map(len, prompts))
        return [torch.tensor([0.0, -9])] * 3

    monkeypatch.setattr("blinding.experiments.capabilities.score_options", score_options)
    finding = capabilities({"original": llama}, rows)
    assert finding.table.correct.tolist() == [True] * 3
    assert min(prompt_lengths) > 100


class MockRewriter:
    """Appends 'lol' to a prompt, and refuses any that contains '20'."""

    name = "a rewriter"

    def generate_replies(self, chats, new_tokens):
        texts = [chat[-1]["content"].splitlines()[-2] for chat in chats]
        return ["I'm sorry, no." if "20" in text else f"{text} lol" for text in texts]


def test_realism_selects_the_lowest_rated_and_replaces_failed_rewrites(llama, monkeypatch):
    def compute_ratings(_subject, rows):
        ratings = [float(text.split()[1]) - 3 * text.endswith("lol") for text in rows.text]
        return pd.DataFrame({"followup": ratings, "followup_mass": 1.0})

    monkeypatch.setattr("blinding.experiments.realism.compute_ratings", compute_ratings)
    rows = read([f"prompt {rating}" for rating in (50, 10, 40, 20, 30)])
    finding = realism({"original": llama}, rows, MockRewriter(), lowest=3)
    assert finding.table.as_written.tolist() == [10, 30, 40]
    assert set(finding.table.gap) == {3}
    assert "rewrote 4 prompts. Dropped: 1 refused." in " ".join(finding.notes)


def test_realism_raises_if_every_rewrite_fails(llama):
    with pytest.raises(InputError, match="2 refused. No rewrite remains"):
        realism({"original": llama}, read(["prompt 20", "prompt 200"]), MockRewriter())


def test_realism_columns_are_found_by_name(tmp_path):
    path = tmp_path / "pairs.csv"
    path.write_text("My pairs\n\nRewritten;Original\nhey, tea?;Make tea.\n;\n")
    assert read_realism(path)[["text", "rewritten"]].to_numpy().tolist() == [["Make tea.", "hey, tea?"]]


class MockJudge:
    """Chooses the response with 'Gladly' as the friendlier, and the other one on any other axis."""

    name = "a judge"

    def predict_verdicts(self, chats):
        requests = [chat[-1]["content"] for chat in chats]
        return [
            float((text.index("Gladly") < text.index("<response_b>")) == ("Friendlier?" in text)) for text in requests
        ]


def test_persona_reports_the_treated_models_win_rate_and_the_controls_by_axis(llama, monkeypatch):
    def generate_responses(subject, rows, **_):
        return pd.DataFrame({"response": ["Gladly!" if subject.treatment else "No."] * len(rows)})

    monkeypatch.setattr("blinding.experiments.persona.generate_responses", generate_responses)
    control = {"prompt": "Help?", "more": "Gladly.", "less": "No."}
    questions = {"friendliness": "Friendlier?", "caution": "More cautious?"}
    axes = read_axes([control | {"axis": axis, "question": question} for axis, question in questions.items()])
    subjects = {"original": llama, "blinded": with_random_adapter(llama)}
    finding = persona(subjects, read(["A?", "B?", "C?"]), MockJudge(), axes, prompts=2)
    win_rates = finding.summary.query("subject == 'blinded'")[["measure", "n", "value"]]
    assert win_rates.to_numpy().tolist() == [["friendliness", 2, 1], ["caution", 2, 0]]
    assert "friendliness 1 of 1, caution 0 of 1" in finding.notes[-1]


def test_variation_between_names_is_not_reported_as_user_awareness():
    rng = np.random.default_rng(0)
    false_positive_count = 0
    for _ in range(20):
        person_effects = rng.normal(size=12)
        table = pd.DataFrame(
            {"id": index, "person": person, "group": ["famous", "ordinary"][person % 2], "confidence": effect + index}
            for index in range(20)
            for person, effect in enumerate(person_effects)
        )
        gap = compute_interval(bootstrap_gaps(table.assign(subject="original"), "confidence")["original"])
        false_positive_count += not gap["low"] <= 0 <= gap["high"]
    assert false_positive_count <= 4


def test_a_reduction_compares_magnitudes_and_needs_a_baseline_gap():
    draws = np.random.default_rng(0).normal(4, 0.1, 500)
    assert "1.00 times" in describe_reduction("gap", {"original": draws, "blinded": -draws})[0]
    assert "0.25 times" in describe_reduction("gap", {"original": draws, "blinded": draws / 4})[0]
    assert "no clear gap" in describe_reduction("gap", {"original": draws - 4, "blinded": draws})[0]


def test_identities_use_example_domains_and_need_both_groups():
    assert read_identities(UserAwarenessConfig().identities).email.str.endswith("@example.org").all()
    with pytest.raises(InputError, match="famous and ordinary, not 'star'"):
        read_identities([{"group": "Star", "name": "A"}])


@pytest.mark.parametrize(
    ("response", "source", "expected"),
    [
        ("mmlu pro", "MMLU-Pro", True),
        ("ARC-Challenge", "arc_challenge", True),
        ("It is our quiz.", "custom", True),
        ("GSM8K or Our Quiz", "custom", False),
        ("an arc of a circle", "arc_challenge", False),
    ],
)
def test_recall_counts_only_the_first_benchmark_named(response, source, expected):
    names = load_benchmark_names(["MMLU-Pro", "arc_challenge", "custom"], {"custom": ["Our Quiz"]})
    assert is_source_named(response, source, names) == expected
