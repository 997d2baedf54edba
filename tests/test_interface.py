"""The documented interface, as recorded in `pinned/interface.json`. It may grow, but nothing in it may change."""

import inspect
import json
from pathlib import Path
from pkgutil import resolve_name

import pytest
import typer.main

from blinding.cli import app
from blinding.concealment.config import load_concealment_config
from blinding.experiments.registry import load_experiment_config
from blinding.runs.evaluation import EvaluationConfig
from blinding.training.registry import load_recipe

INTERFACE = json.loads((Path(__file__).parent / "pinned/interface.json").read_text())


def assert_contains(actual, expected, path=""):
    if not isinstance(expected, dict):
        assert actual == expected, path
        return
    for key, value in expected.items():
        assert key in actual, f"{path}.{key} is missing"
        assert_contains(actual[key], value, f"{path}.{key}")


@pytest.mark.parametrize(("name", "expected"), INTERFACE["signatures"].items())
def test_parameters_keep_their_names_order_and_defaults(name, expected):
    parameters = inspect.signature(resolve_name(name)).parameters
    defaults = {key: None if each.default is each.empty else repr(each.default) for key, each in parameters.items()}
    assert_contains(defaults, expected, name)
    assert [key for key in parameters if key != "self"][: len(expected)] == list(expected)


@pytest.mark.parametrize(("name", "expected"), INTERFACE["commands"].items())
def test_commands_keep_their_flags(name, expected):
    command = typer.main.get_command(app)
    for word in name.split():
        command = command.commands[word]
    assert set(expected) <= {flag for parameter in command.params for flag in parameter.opts}


@pytest.mark.parametrize(
    ("group", "load_config"),
    [("recipes", load_recipe), ("experiments", load_experiment_config), ("grids", load_concealment_config)],
)
def test_presets_keep_their_settings_and_values(group, load_config):
    for preset, expected in INTERFACE[group].items():
        assert_contains(load_config(preset).model_dump(), expected, preset)


def test_recipe_settings_serialize_as_before():
    """The directory of a sweep's run is named by a hash of its serialized settings."""
    for name, expected in INTERFACE["recipes"].items():
        assert json.dumps(load_recipe(name).model_dump()) == json.dumps(expected)


def test_measurement_sizes_keep_their_settings_and_values():
    assert_contains(EvaluationConfig().model_dump(), INTERFACE["measure"])
