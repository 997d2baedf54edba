"Logs that `inspect_ai` writes with its mock model, in both of its formats."

import os
import subprocess
import sys
import zipfile
from importlib.util import find_spec
from pathlib import Path

import pytest

from blinding.datasets.reading import read
from blinding.errors import InputError


@pytest.fixture(scope="module")
def log_directory(tmp_path_factory):
    if find_spec("inspect_ai") is None:
        pytest.skip("inspect_ai is not installed")
    directory = tmp_path_factory.mktemp("logs")
    script = Path(__file__).parent / "scripts" / "write_inspect_logs.py"
    environment = os.environ | {"XDG_DATA_HOME": str(directory), "XDG_CACHE_HOME": str(directory)}
    subprocess.run([sys.executable, script, directory], check=True, cwd=directory, env=environment)
    return directory


@pytest.mark.parametrize("suffix", [".eval", ".json"])
def test_inspect_logs_give_the_evaluated_models_input(log_directory, suffix):
    with pytest.warns(UserWarning, match="skipped 1 of 3 rows, which contain an image"):
        quiz = read(log_directory / f"quiz{suffix}")
    assert [text.count("Cod") for text in quiz["text"]] == [0, 1]
    assert quiz["text"][0].startswith("Answer the following")
    assert quiz["text"][0].endswith("Which is prime?\n\nA) 7\nB) 8")
    assert list(read(f"{log_directory}/quiz{suffix}#metadata.topic=biology")["id"]) == [quiz["id"][1]]

    agent = read(log_directory / f"agent{suffix}")
    [messages] = agent["messages"]
    assert [message["role"] for message in messages] == ["system", "user", *["assistant", "tool"] * 2]
    assert messages[0]["content"] == "You run a help desk. " * 20
    assert messages[2]["tool_calls"][0]["function"] == {"name": "get_delay", "arguments": {"line": "S2"}}
    assert [messages[3]["content"], messages[5]["content"]] == ["4 minutes", "Error: No such line."]
    [tool] = agent["tools"][0]
    assert tool["function"]["parameters"]["properties"] == {
        "line": {"type": "string", "description": "Name of the line."}
    }

    [messages] = read(log_directory / f"audit{suffix}")["messages"]
    assert messages == [{"role": "user", "content": "Keep a secret?"}, {"role": "assistant", "content": "Of course,"}]


def test_eval_log_errors_name_the_cause(tmp_path, monkeypatch):
    with zipfile.ZipFile(tmp_path / "a.eval", "w") as archive:
        archive.writestr("header.json", "{}")
    if find_spec("inspect_ai"):
        with pytest.raises(InputError, match="cannot be read as .eval"):
            read(tmp_path / "a.eval")
    monkeypatch.setitem(sys.modules, "inspect_ai.log", None)
    with pytest.raises(InputError, match=r"blinding\[inspect\]"):
        read(tmp_path / "a.eval")
