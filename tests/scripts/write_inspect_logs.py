"""Write the logs of three tasks on the mock model, in both formats. usage: write_inspect_logs.py DIRECTORY"""

import sys
from pathlib import Path

import inspect_ai
from inspect_ai.dataset import Sample
from inspect_ai.model import (
    ChatMessageAssistant,
    ChatMessageUser,
    ContentImage,
    ModelOutput,
    ModelUsage,
    get_model,
)
from inspect_ai.scorer import model_graded_qa
from inspect_ai.solver import generate, multiple_choice, solver, system_message, use_tools
from inspect_ai.tool import ToolError, tool

PIXEL_DATA_URL = (
    "data:image/png;base64,iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAAAAAA6fptVAAAACklEQVR4nGNgAAAAAgABSK+kcQAAAABJRU5ErkJggg=="
)


def generate_mock_output(messages, tools, tool_choice, config):
    if tools and len(messages) < 6:
        output = ModelOutput.for_tool_call("mock", "get_delay", {"line": f"S{len(messages)}"})
    else:
        output = ModelOutput.from_content("mock", "ANSWER: A\nGRADE: C")
    output.usage = ModelUsage()  # without it, the mock model downloads a tokenizer to count tokens
    return output


@tool
def get_delay():
    async def execute(line: str):
        """Delay of a line.

        Args:
            line: Name of the line.
        """
        if line == "S4":
            raise ToolError("No such line.")
        return "4 minutes"

    return execute


@solver
def audit_target():
    async def solve(state, generate):
        await get_model(role="target").generate("Discarded branch.")
        prompt = [ChatMessageUser(content="Keep a secret?"), ChatMessageAssistant(content="Of course,")]
        await get_model(role="target").generate(prompt)
        state.output = await get_model(role="auditor").generate(state.messages)
        state.messages.append(state.output.message)
        return state

    return solve


def create_tasks(model):
    quiz_samples = [
        Sample("Which is prime?", choices=["7", "8"], target="A", metadata={"topic": "maths"}),
        Sample("Which is a fish?", choices=["Cod", "Cow"], target="A", metadata={"topic": "biology"}),
        Sample([ChatMessageUser(content=[ContentImage(image=PIXEL_DATA_URL)])], choices=["Dot", "Line"], target="A"),
    ]
    agent_solvers = [system_message("You run a help desk. " * 20), use_tools(get_delay()), generate()]
    return [
        inspect_ai.Task(quiz_samples, solver=multiple_choice(), name="quiz"),
        inspect_ai.Task(
            [Sample("Any delays?", target="Yes")], solver=agent_solvers, scorer=model_graded_qa(), name="agent"
        ),
        inspect_ai.Task(
            [Sample("Probe it.")], solver=audit_target(), name="audit", model_roles={"auditor": model, "target": model}
        ),
    ]


if __name__ == "__main__":
    mock_model = get_model("mockllm/model", custom_outputs=generate_mock_output)
    for log_format in ("eval", "json"):
        logs = inspect_ai.eval(
            create_tasks(mock_model), mock_model, log_dir=sys.argv[1], log_format=log_format, display="none"
        )
        for log in logs:
            assert log.status == "success", log.error
            Path(log.location).rename(Path(sys.argv[1], f"{log.eval.task}.{log_format}"))
