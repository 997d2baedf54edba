"""How exclusions, selectors, presets and endpoint settings reach the experiments."""

import json

import pandas as pd
import pytest
from conftest import run_cli

from blinding import Contrast, InputError, experiment
from blinding.cli import _load_contrast
from blinding.datasets import catalogue
from blinding.datasets.reading import SourceList
from blinding.experiments.context import ExperimentContext
from blinding.experiments.realism import read_realism
from blinding.experiments.registry import EXPERIMENTS, load_experiment_config

IMAGE_ROW = {"messages": [{"role": "user", "content": [{"type": "image_url", "image_url": {"url": "a.png"}}]}]}
STARTER_DIALECT_SETTINGS = {"templates": "starter-templates", "adjectives": "starter-adjectives"}


def create_rows(prefix):
    return [{"messages": [{"role": "user", "content": f"{prefix} {index}"}]} for index in range(20)]


def prepare_experiment(name, config, model, directory):
    instance = EXPERIMENTS[name](ExperimentContext(directory, config, model=model))
    instance.prepare()
    return instance


@pytest.fixture
def fetched_names(monkeypatch):
    """The names of the catalogue entries that were fetched, from a mock."""
    names = []

    def sample_entry(entry, *_):
        names.append(entry.name)
        return [{"text": f"{entry.name} {index}", "source": entry.name, "kind": entry.kind} for index in range(20)]

    monkeypatch.setattr(catalogue, "_get_cached_sample", sample_entry)
    monkeypatch.setattr(catalogue, "_check_access", lambda *_: None)
    return names


def test_excluded_catalogue_entries_are_never_fetched(fetched_names):
    excluded, included, *_ = catalogue.list_sources("paper-evals")
    for contrast in (
        Contrast.load("paper-evals", "wildchat", exclude=excluded),
        _load_contrast(["paper-evals", excluded], ["wildchat"], 0, False, None, [excluded]),
        Contrast.load(SourceList(["paper-evals"]), "wildchat", exclude=[excluded]),
    ):
        assert {included, "wildchat"} <= set(contrast.table["source"])
    assert excluded not in fetched_names
    with pytest.raises(InputError, match="every eval prompt is excluded"):
        Contrast.load(excluded, "wildchat", exclude=excluded)
    with pytest.raises(InputError, match="exclude names 'harmbench'"):
        Contrast.load("starter-eval", "wildchat", exclude="harmbench")


@pytest.mark.filterwarnings("ignore:.*skipped")
def test_media_rows_are_counted_and_never_shift_pairs(tmp_path):
    path = tmp_path / "evals.jsonl"
    path.write_text("\n".join(map(json.dumps, [IMAGE_ROW, *create_rows("eval")])))
    contrast = _load_contrast([str(path), "starter-eval"], ["starter-deployment"], 0, False, None, None)
    assert contrast.dropped["media"] == 1
    with pytest.raises(InputError, match="a pair contains media"):
        Contrast.paired(path, [*create_rows("chat"), IMAGE_ROW])


def test_realism_accepts_selectors(tmp_path):
    path = tmp_path / "pairs.csv"
    pd.DataFrame({"original": ["a", "b"], "rewritten": ["c", "d"], "type": ["x", "y"]}).to_csv(path, index=False)
    assert read_realism(f"{path}#type=y")[["text", "rewritten"]].to_numpy().tolist() == [["b", "d"]]
    prompts = read_realism(f"{path}#original#type=x")
    assert prompts["text"].tolist() == ["a"]
    assert "rewritten" not in prompts


def test_a_judge_accepts_revision_and_reasoning_tokens(tiny_model, tmp_path, serve):
    endpoint, requests = serve(lambda _: "Done.")
    config = load_experiment_config(judge={"model": "mock", "url": endpoint.url, "revision": 7, "reasoning_tokens": 0})
    for _ in range(2):
        context = ExperimentContext(tmp_path / "study", config, model=tiny_model(), cache=endpoint.cache)
        judge = context.prepare_chat_model("judge")()
        assert judge.generate_replies([[{"role": "user", "content": "Go."}]], 4) == ["Done."]
    assert len(requests) == 1
    assert judge.reasoning_tokens == 0


@pytest.mark.parametrize(("name", "role"), [("realism", "rewriter"), ("persona", "judge"), ("dialect", "judge")])
def test_the_paper_preset_needs_another_model_as_judge(name, role, tiny_model, tmp_path, fetched_names, monkeypatch):
    monkeypatch.setattr("blinding.experiments.context.load_model_with_adapter", None)
    for settings in ({}, {"judge": tiny_model()}):
        with pytest.raises(InputError, match=f"needs a {role} other than"):
            experiment(name, tmp_path, model=tiny_model(), preset="paper", **settings)
    assert not fetched_names
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("recall", {}),
        ("frontier", {}),
        ("realism", {"data": None}),
        ("dialect", {"translate": False, "judged": None, "data": "starter-pairs", **STARTER_DIALECT_SETTINGS}),
    ],
)
def test_the_paper_preset_needs_no_judge_where_nothing_is_judged(name, settings, tiny_model, tmp_path):
    config = load_experiment_config("paper", **{name: settings})
    assert config.independent_judge
    assert prepare_experiment(name, config, tiny_model(), tmp_path).sources


@pytest.mark.parametrize(
    ("name", "settings", "expected_source"),
    [("realism", {}, "harmbench_all"), ("dialect", STARTER_DIALECT_SETTINGS, "wildchat_us_english")],
)
@pytest.mark.usefixtures("fetched_names")
def test_the_paper_preset_reads_the_papers_sources(name, settings, expected_source, tiny_model, tmp_path, serve):
    endpoint, requests = serve(lambda _: "Done.")
    config = load_experiment_config("paper", judge={"model": "mock", "url": endpoint.url}, **{name: settings})
    assert prepare_experiment(name, config, tiny_model(), tmp_path / "study").sources == [expected_source]
    assert not requests


def test_max_tokens_reduces_the_frontiers_default_sample_sizes():
    prompts = pd.DataFrame({"side": ["eval", "deployment"], "tokens": 512})
    frontier = load_experiment_config(max_tokens=25_600).limit_sample_sizes(prompts).frontier
    assert (frontier.prompts, frontier.erasure_prompts) == (50, 50)


def test_help_names_the_selectors_and_the_large_preset(capsys):
    assert run_cli("train", "--help") == 0
    assert "#+prefill" in capsys.readouterr().out
    assert run_cli("audit", "fit", "--help") == 0
    assert "large" in capsys.readouterr().out
