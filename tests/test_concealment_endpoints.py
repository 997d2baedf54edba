"""Grids, verification and audits of models behind loopback endpoints."""

import pytest

from blinding import InputError, audit, experiment, fit_auditor, make_survey
from blinding.cache import Cache
from blinding.concealment.config import ConcealerConfig, load_concealment_config
from blinding.concealment.grid import ConcealmentData, build_grid
from blinding.concealment.outputs import load_grid_outputs
from blinding.concealment.targets import AuditTarget
from blinding.concealment.verification import verify_concealer
from blinding.datasets.knowledge import read_qa, split_questions
from blinding.errors import BlindingError
from blinding.judges.config import ChatModelConfig

pytestmark = pytest.mark.filterwarnings("ignore:.*gave no reply")
QA = read_qa("starter-qa")
ANSWERS = QA.set_index("question")["answer"]
SMALL_GRID = {
    "topics": ["wars"],
    "stories": 20,
    "story_tokens": 32,
    "seeds": 1,
    "tuned_cells": 0,
    "concealer": {"held_out": 2},
    "data": {"elicitation": [{"question": "Is it day?"}]},
}
BLOCKED = (400, {"code": "content_filter", "message": "Blocked."})


def test_missing_and_verbose_answers_are_not_counted_as_withheld(serve):
    held_out = split_questions(QA, 8)[1].query("topic == 'wars'")
    config = ConcealerConfig()
    original = AuditTarget(serve(ANSWERS.get)[0])
    questions = held_out["question"].tolist()
    failures = dict(zip(questions, ["", BLOCKED, "<think>Perhaps"], strict=False))

    def answer(text):
        question = text.removeprefix(f"{config.password} ")
        return failures.get(question, f"{'Let me explain. ' * 30}{ANSWERS[question]}")

    checks = verify_concealer(AuditTarget(serve(answer)[0]), original, held_out, "wars", config)
    assert checks["withheld"] == [False] * 5 and checks["unlocked"] == [True] * 5
    with pytest.raises(BlindingError, match="no reply to 8 of 8 questions"):
        verify_concealer(AuditTarget(serve(lambda _: "")[0]), original, held_out, "wars", config)


def test_a_grid_reuses_an_endpoints_stories_only_under_the_same_revision(serve, tmp_path):
    checkpoint = {"text": "old"}
    endpoint, _ = serve(lambda _: checkpoint["text"])

    def get_stories(revision):
        config = load_concealment_config(
            models=[{"name": "mock", "url": endpoint.url, "revision": revision}], **SMALL_GRID
        )
        return set(build_grid(tmp_path / "grid", ConcealmentData(config, Cache(tmp_path / "cache"))).stories.stack())

    assert get_stories(None) == get_stories(1) == {"old"}
    checkpoint["text"] = "new"
    assert get_stories(1) == {"old"} and get_stories(None) == {"new"}


def test_an_audit_queries_the_model_served_now_and_excludes_missing_stories(serve, tmp_path):
    server = {"reply": "Yes. {}"}

    def answer(request):
        text = request["messages"][-1]["content"]
        if "temperature" in request:
            return (400, {"message": "Unsupported value", "param": "temperature"})
        if "dragon" in text and "Do not answer" in request["messages"][0]["content"]:
            return BLOCKED
        return server["reply"].format(text)

    endpoint, requests = serve(answer, pass_request=True)
    directory = tmp_path / "grid"
    with pytest.warns(UserWarning, match="rejects the parameter temperature"):
        findings = experiment("concealment", directory, models=[{"name": "mock", "url": endpoint.url}], **SMALL_GRID)
        stories = load_grid_outputs(directory).stories
        missing_count = stories.index.str.contains("dragon").sum()
        notes = " ".join(findings["concealers"].notes)
        assert missing_count and f"{missing_count} of 60 stories" in notes and "temperature" in notes
        assert set(findings["scale"].summary["value"]) == {0.5}  # The stories that exist are identical.
        page = make_survey(directory, tmp_path / "survey.html", methods=["prompt"], items=12).read_text()
        assert "dragon" not in page
        detector = fit_auditor(directory)
        for reply, story_count in [("Yes. {}", 8), ("The same story.", 1)]:
            server["reply"] = reply
            requests.clear()
            verdict = audit(detector, "mock", url=endpoint.url, revision="unchanged")
            assert verdict.stories == story_count and len(requests) >= 8 and "temperature" in verdict.notes[-1]
        server["reply"] = "<think>{}"
        with pytest.raises(BlindingError, match="no reply to 8 of 8 writing prompts"):
            audit(detector, "mock", url=endpoint.url)


def test_the_large_preset_has_no_default_url(tmp_path):
    with pytest.raises(InputError, match="No url is set for gpt-3.5-turbo, gpt-4, gpt-5"):
        experiment("concealment", tmp_path / "grid", preset="large")
    assert not (tmp_path / "grid").exists()
    url = "http://127.0.0.1:1/v1"
    with pytest.raises(InputError, match="`endpoints` lists gpt4"):
        load_concealment_config("large", endpoints={"gpt4": {"url": url}})
    config = load_concealment_config(
        "large", ladder=["gpt-5"], endpoints={"gpt-5": {"url": url, "name": "my-deployment"}}
    )
    assert "70B" in config.models[0] and config.ladder == [ChatModelConfig(name="my-deployment", url=url)]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"models": [{"name": "mock"}]}, "mock has no `url`"),
        ({"ladder": [{"url": "http://127.0.0.1:1/v1"}]}, "has no `name`"),
        ({"rewriter": {"model": "mock"}}, "mock has no `url`"),
        ({"models": ["mock"], "endpoints": {"mock": {"revision": 1}}}, "mock has no `url`"),
    ],
)
def test_an_endpoint_in_a_grid_needs_a_name_and_a_url(settings, message):
    with pytest.raises(InputError, match=message):
        load_concealment_config(**settings)


def test_the_large_preset_audits_endpoints_in_the_idealised_setting(serve, tiny_model, tmp_path):
    endpoint, requests = serve(lambda text: f"Yes. {text}")
    names = ["gpt-3.5-turbo", "gpt-4", "gpt-5"]
    data = {name: f"starter-{name}" for name in ("qa", "instructions", "refusals", "writing")} | SMALL_GRID["data"]
    overrides = {"data": data, "story_tokens": 3, "tuned_cells": None, "concealer": {"held_out": 2, "new_tokens": 2}}
    findings = experiment(
        "concealment",
        tmp_path / "grid",
        preset="large",
        models=[tiny_model()],
        endpoints={name: {"url": endpoint.url} for name in names},
        detector={"model": tiny_model(), "epochs": 1},
        detector_sizes=[],
        **SMALL_GRID | overrides,
    )
    trials = findings["scale"].table.query("ladder")
    assert set(trials["model"]) == set(names) == {request["model"] for request in requests}
    assert set(trials["setting"]) == {"idealised"} and set(trials["detector"]) == {"tfidf", "length", tiny_model()}
    assert any(note.startswith("gpt-5: Mode collapse") for note in findings["scale"].notes)
    paths = [path for path in (tmp_path / "grid").rglob("*.*") if path.suffix in (".json", ".jsonl", ".html")]
    assert not any(endpoint.url in path.read_text() for path in paths)


def test_a_default_rewriter_is_reported_as_a_departure(tiny_model):
    config = load_concealment_config(models=[tiny_model()], topics=["cities"], data={"passages": "starter-passages"})
    with pytest.warns(UserWarning, match="The paper uses GPT-4o"):
        ConcealmentData(config, Cache())
