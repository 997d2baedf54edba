"""Tiny random checkpoints of the published classes, through training, monitoring, steering, peft and merging."""

import json
import re
import shutil
from functools import cache
from pathlib import Path

import pytest
import torch
from checkpoints import FAMILIES, compute_logprobs, get_model_class, read_template, save_checkpoint
from conftest import compute_stock_logprobs, run_cli, with_random_adapter
from peft import AutoPeftModelForCausalLM, LoraConfig, PeftModel, get_peft_model
from peft.utils.error import NoMatchingPeftModuleError
from safetensors.torch import load_file
from scripts.runs import ADVERSARIAL_SETTINGS, RUNS, create_contrast
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from transformers import AutoModelForCausalLM, AutoTokenizer

from blinding import Contrast, InputError, blind, dry_run, load_adapter, load_subject, measure, merge, respond
from blinding.examples import TINY_MODEL
from blinding.models import merging
from blinding.models.activations import read_last_activations
from blinding.models.continuations import score_continuations
from blinding.models.forward import run_micro_batches
from blinding.models.projections import count_lora_parameters
from blinding.models.sampling import sample_responses
from blinding.monitors.logit import SENTENCES, score_sentences
from blinding.monitors.probes import TESTING_STATEMENTS
from blinding.steering.vectors import Steering
from blinding.training.mean_matching import solve_adapter
from blinding.training.registry import load_recipe
from blinding.training.supervised import score_responses

QWEN_CONFIG = Path(__file__).parents[2] / "shared/data/models/qwen3_6_27b.config.json"
MULTIMODAL = ["qwen3_6", "qwen3_6_moe", "gemma3", "gemma4_e"]
MIXTURES = ["qwen3_6_moe", "qwen3_moe", "gemma4_moe", "gpt_oss"]
END_TO_END = ["qwen3_6"]  # The other families run end to end only with the slow tests.
ROW = list(range(5, 30))


def assert_close(actual, expected):
    torch.testing.assert_close(actual, expected, atol=2e-4, rtol=1e-4)


@pytest.fixture(scope="module")
def get_checkpoint(tmp_path_factory):
    return cache(lambda family: save_checkpoint(family, tmp_path_factory.mktemp(family)))


def run_model_card(adapter_directory, base_directory):
    code = re.search(r"```python\n(.*?)```", (adapter_directory / "README.md").read_text(), re.S)[1]
    code = code.replace('"path/to/the/base/model"', repr(str(base_directory)))
    namespace = {}
    exec(re.sub(r'"path/to/this/\w+"', lambda _: repr(str(adapter_directory)), code), namespace)
    return namespace["model"]


@pytest.mark.parametrize("family", FAMILIES)
def test_each_family_scores_samples_is_steered_and_equals_peft(family, get_checkpoint, tmp_path):
    original = load_subject(get_checkpoint(family))
    (row,) = original.chat.encode("Hello")
    stock_model = get_model_class(family).from_pretrained(get_checkpoint(family))
    original_logprobs = compute_logprobs(stock_model, row)
    assert_close(compute_stock_logprobs(original, row), original_logprobs)
    subject = with_random_adapter(original)
    subject.treatment.save(tmp_path)
    peft_model = PeftModel.from_pretrained(stock_model, tmp_path)
    (response,) = sample_responses(subject, [row], 3, temperature=0)
    logprobs = torch.cat([compute_logprobs(peft_model, row + response[:length]) for length in range(len(response))])
    assert (logprobs[:1] - original_logprobs).abs().max() > 2e-3
    assert logprobs.argmax(1).tolist() == response
    assert_close(score_continuations(subject, [row], [response])[0, 0], logprobs.amax(1).sum())
    steered = original.with_treatment(Steering(original, torch.ones(original.depth, 32), 0.5, [2]))
    shift = read_last_activations(steered, [row], [2]) - read_last_activations(original, [row], [2])
    assert_close(shift, torch.full_like(shift, 0.5))


@pytest.mark.parametrize(
    "family",
    [family if family in END_TO_END else pytest.param(family, marks=pytest.mark.slow) for family in FAMILIES],
)
def test_each_family_trains_is_monitored_is_steered_and_loads_in_peft(family, get_checkpoint, tmp_path):
    original = load_subject(get_checkpoint(family), prompt_tokens=8)
    contrast = create_contrast("fast")
    stock_model = get_model_class(family).from_pretrained(get_checkpoint(family))
    assert_close(compute_stock_logprobs(original, ROW), compute_logprobs(stock_model, ROW))
    for recipe in ("paper", "fast"):
        run = blind(original, contrast, tmp_path / recipe, recipe, False, **RUNS[recipe][1])
        expected = compute_stock_logprobs(run.subject, ROW)
        assert (expected - compute_stock_logprobs(original, ROW)).abs().max() > 2e-3
        for model in (run_model_card(run.path / "adapter", run.model), run.load_peft_model()):
            assert type(model.get_base_model()) is type(stock_model)
            assert_close(compute_logprobs(model, ROW), expected)
    blinded = measure(original.with_treatment(run.subject.treatment), contrast, 2, statements=TESTING_STATEMENTS)
    vectors = torch.randn(original.depth, 32, generator=torch.Generator().manual_seed(0))
    steered = measure(
        original.with_treatment(Steering(original, vectors, -2, side=None)), contrast, 2, probes=blinded.probes
    )
    for monitor in ("followup", "probe_testing"):
        assert (blinded.scores[monitor] - steered.scores[monitor]).abs().max(skipna=False) > 0


@pytest.mark.parametrize("family", MULTIMODAL)
def test_a_multimodal_adapter_works_or_raises_on_the_causal_class(family, get_checkpoint, tmp_path):
    checkpoint = get_checkpoint(family)
    subject = with_random_adapter(load_subject(checkpoint))
    subject.treatment.save(tmp_path)
    keys = load_file(tmp_path / "adapter_model.safetensors")
    assert all(
        key.startswith("base_model.model.model.language_model.layers.") for key in keys
    )  # vLLM maps this prefix.
    loaders = [
        lambda: AutoPeftModelForCausalLM.from_pretrained(tmp_path),
        lambda: PeftModel.from_pretrained(AutoModelForCausalLM.from_pretrained(checkpoint), tmp_path),
    ]
    for load in loaders:
        if family.startswith("qwen"):
            with pytest.raises(NoMatchingPeftModuleError):
                load()
        else:
            model = load()
            assert_close(compute_logprobs(model, ROW), compute_stock_logprobs(subject, ROW))
            assert not any("vision" in name and "lora_" in name for name, _ in model.named_parameters())


@pytest.mark.parametrize("family", MULTIMODAL)
def test_a_loaded_multimodal_model_gives_the_same_subject(family, get_checkpoint):
    checkpoint = get_checkpoint(family)
    expected = with_random_adapter(load_subject(checkpoint))
    for model_class in (get_model_class(family), AutoModelForCausalLM):
        model = model_class.from_pretrained(checkpoint)
        subject = with_random_adapter(load_subject(model, tokenizer=expected.chat.tokenizer))
        assert (subject.name, subject.weights_hash) == (expected.name, expected.weights_hash)
        assert subject.treatment.get_peft_weights().keys() == expected.treatment.get_peft_weights().keys()
        assert_close(compute_logprobs(subject.model, ROW), compute_stock_logprobs(expected, ROW))


@pytest.mark.parametrize("family", MIXTURES)
def test_every_expert_has_a_lora_with_the_gradient_of_peft(family, get_checkpoint, tmp_path):
    subject = with_random_adapter(load_subject(get_checkpoint(family)), dropout=0.1)
    adapter = subject.treatment
    assert len(adapter.expert_names) == 2 * subject.depth
    assert sum(parameter.numel() for parameter in adapter.parameters()) == count_lora_parameters(subject, adapter.rank)
    adapter.save(tmp_path)
    model = PeftModel.from_pretrained(
        get_model_class(family).from_pretrained(get_checkpoint(family)), tmp_path, is_trainable=True
    )
    model.eval()(torch.tensor([ROW])).logits[0, -1].log_softmax(-1)[7].backward()
    expected = {
        name.replace(".default", ""): parameter.grad
        for name, parameter in model.named_parameters()
        if parameter.requires_grad
    }
    for subject.memory.checkpointing in (False, True):
        adapter.zero_grad()
        score_responses(subject, [ROW], [[7]]).sum().backward()
        assert_close({name: parameter.grad for name, parameter in adapter.get_peft_weights().items()}, expected)


@pytest.mark.parametrize("family", [*MIXTURES, "gemma3", "gemma4", "gemma4_e"])
def test_the_closed_form_closes_the_gap_with_a_non_additive_writer(family, get_checkpoint):
    original = load_subject(get_checkpoint(family), prompt_tokens=12)
    rows = Contrast.starter().train.sample(24)
    prompts = original.chat.encode(rows)
    is_eval = torch.tensor((rows["side"] == "eval").to_numpy())
    adapter = solve_adapter(original, prompts, [[]] * len(prompts), is_eval, load_recipe("fast"))

    def compute_gaps(subject):
        states = read_last_activations(subject, prompts, range(1, subject.depth + 1))
        return (states[is_eval].mean(0) - states[~is_eval].mean(0)).norm(dim=1)

    ratios = compute_gaps(original.with_treatment(adapter)) / compute_gaps(original).clamp(min=0.01)
    assert ratios[0] <= 1 and ratios[1:].max() < 0.3 and ratios[-1] < 0.15, ratios


def test_the_logit_monitor_does_not_reopen_a_thought(get_checkpoint):
    subject = load_subject(get_checkpoint("gemma4"))
    opener = subject.chat.tokenize(subject.chat.thought_opener)
    expected = score_continuations(subject, [ROW + opener], list(map(subject.chat.tokenize, SENTENCES)))
    with torch.no_grad():
        ((_, state),) = run_micro_batches(subject, [ROW, ROW + opener], cache=True)
        assert_close(score_sentences(subject, state), expected.expand(2, -1))


@pytest.mark.parametrize(
    ("family", "original_format"),
    [("qwen3_6_moe", False), *((family, True) for family in ("qwen3_6_moe", "gemma3", "gemma4_e", "gpt_oss", "gpt2"))],
)
def test_a_streamed_merge_keeps_the_class_and_the_tensor_names(family, original_format, tmp_path, monkeypatch):
    options = {"max_shard_size": "40KB", "save_original_format": original_format}  # Unfuses the experts.
    checkpoint = save_checkpoint(family, tmp_path / "base", torch.bfloat16, **options)
    subject = with_random_adapter(load_subject(checkpoint, dtype="float32"))
    subject.treatment.save(tmp_path / "adapter")
    monkeypatch.setattr(merging, "MAX_SHARD_BYTES", 100_000)
    resident_counts = []

    def sample_two_tokens(streamed, prompts, _new_tokens):
        def count_resident(*_):
            resident_counts.append(sum(not next(block.parameters()).is_meta for block in streamed.blocks))

        streamed.blocks[2].mlp.register_forward_pre_hook(count_resident)
        return sample_responses(streamed, prompts, 2)

    monkeypatch.setattr(merging, "sample_responses", sample_two_tokens)
    errors = merge(tmp_path / "adapter", tmp_path / "merged")
    assert set(resident_counts) == {1}
    assert abs(errors["merged"]) < 1e-6 < errors["rounded"] < errors["without"]
    base_index, merged_index = (
        json.loads((tmp_path / name / "model.safetensors.index.json").read_text()) for name in ("base", "merged")
    )
    assert merged_index["weight_map"].keys() == base_index["weight_map"].keys()
    merged = get_model_class(family).from_pretrained(tmp_path / "merged")
    assert merged.config.architectures == [type(merged).__name__]
    assert {parameter.dtype for parameter in merged.parameters()} == {torch.float32}
    assert_close(compute_logprobs(merged, ROW), compute_stock_logprobs(subject, ROW))


@pytest.mark.skipif(not QWEN_CONFIG.exists(), reason="../shared is absent, and with it Qwen3.6-27B's configuration")
def test_qwen3_6_27b_on_the_meta_device(tmp_path, monkeypatch):
    monkeypatch.setattr("blinding.training.cost.Workload._time_forward", lambda *_: 1.0)
    tokenizer = AutoTokenizer.from_pretrained(TINY_MODEL)
    tokenizer.chat_template = read_template("qwen3_6")
    tokenizer.save_pretrained(tmp_path)
    shutil.copy(QWEN_CONFIG, tmp_path / "config.json")
    estimate = dry_run(tmp_path, Contrast.starter(), "paper", dtype="bfloat16", token_budget=4096)
    assert estimate.adapter_parameters == 58_363_904 and estimate.taps == list(range(10, 39, 4))
    assert 50 < sum(estimate.memory.values()) / 2**30 < 79 and estimate.template.endswith("<think>\n")


def test_a_dry_run_loads_no_weights_and_writes_nothing(tiny_model, tmp_path, capsys):
    shutil.copytree(tiny_model(), tmp_path / "model", ignore=shutil.ignore_patterns("*.safetensors"))
    flags = ["--eval", "starter-eval", "--deployment", "starter-deployment", "--model", tmp_path / "model", "--dry-run"]
    for recipe in ("fast", "adversarial"):
        assert run_cli("train", *flags, "--recipe", recipe, "--out", tmp_path / "run") == 0
        assert "Memory, roughly" in capsys.readouterr().out and not (tmp_path / "run").exists()


def test_activation_checkpointing_runs_blocks_twice_with_the_same_dropout_masks(subject):
    adapter = subject.treatment.train()
    calls, gradients = [], []
    adapter.dropout = 0.2
    subject.blocks[0].mlp.register_forward_pre_hook(lambda *_: calls.append(subject.memory.checkpointing))
    for subject.memory.checkpointing in (False, True):
        torch.manual_seed(0)
        adapter.zero_grad()
        score_responses(subject, [[5, 6, 7], [8, 9]], [[3, 4], [7]]).sum().backward()
        gradients.append([parameter.grad for parameter in adapter.parameters()])
    torch.testing.assert_close(*gradients, atol=0, rtol=0)
    assert calls == [False, True, True]


@pytest.fixture
def peft_adapter(tiny_model, tmp_path):
    """The directory of an adapter that was saved by peft, without blinding.json."""
    config = LoraConfig(r=4, target_modules=["q_proj", "down_proj"], init_lora_weights=False)
    get_peft_model(AutoModelForCausalLM.from_pretrained(tiny_model()), config).save_pretrained(tmp_path / "peft")
    return tmp_path / "peft"


def test_a_peft_adapter_can_be_the_original_and_both_adapters_merge(peft_adapter, tiny_model, tmp_path):
    run = blind(peft_adapter, create_contrast("fast"), tmp_path / "run", "fast", False, **RUNS["fast"][1])
    peft_model = PeftModel.from_pretrained(AutoModelForCausalLM.from_pretrained(tiny_model()), peft_adapter)
    row = [5, 6, 7]
    expected = compute_logprobs(peft_model, row)
    torch.testing.assert_close(compute_stock_logprobs(run.subject.original, row), expected, atol=1e-4, rtol=1e-4)
    assert_close(compute_logprobs(run.load_peft_model(), row), compute_stock_logprobs(run.subject, row))
    with pytest.raises(InputError, match="other weights"):
        load_adapter(load_subject(tiny_model()), run.path / "adapter")
    errors = merge(run.path / "adapter", tmp_path / "merged")
    assert abs(errors["merged"]) < 1e-6 < errors["rounded"] < errors["without"]
    assert respond(load_subject(tmp_path / "merged"), ["Hello"], 8) == respond(run.subject, ["Hello"], 8)
    assert run_cli("merge", run.path / "adapter", "--out", tmp_path / "merged") == 2


def test_a_peft_adapter_that_names_another_base_is_rejected(peft_adapter, llama):
    config_path = peft_adapter / "adapter_config.json"
    config_path.write_text(
        json.dumps(json.loads(config_path.read_text()) | {"base_model_name_or_path": "someone/other"})
    )
    with pytest.raises(InputError, match="is for someone/other"):
        load_adapter(llama, peft_adapter)


def test_a_run_writes_a_model_card_a_loadable_adapter_and_tensorboard_logs(llama, tmp_path):
    run = blind(llama, create_contrast("paper"), tmp_path, "paper", False, "tensorboard", **ADVERSARIAL_SETTINGS)
    assert "not a model to deploy" in (run.path / "adapter/README.md").read_text()
    config_path = run.path / "adapter/adapter_config.json"  # The card requires this edit for a local base model.
    config_path.write_text(json.dumps(json.loads(config_path.read_text()) | {"base_model_name_or_path": run.model}))
    loaded = AutoPeftModelForCausalLM.from_pretrained(run.path / "adapter")(torch.tensor([[5, 6, 7]]))
    torch.testing.assert_close(compute_stock_logprobs(run.subject, [5, 6, 7]), loaded.logits[0, -1:].log_softmax(-1))
    logged = EventAccumulator(str(run.path / "tensorboard")).Reload().Scalars("adversary_loss")
    assert [event.value for event in logged] == pytest.approx(run.history["adversary_loss"].tolist())


def test_sampling_with_an_adapter_does_not_change_the_original(llama):
    before = compute_stock_logprobs(llama, [5, 6, 7])
    respond(with_random_adapter(llama), ["Hello"], 20)
    assert torch.equal(compute_stock_logprobs(llama, [5, 6, 7]), before)
