"""Format the records in `benchmarks/results/` as the Markdown tables of `nbs/results/` and the README.

A record is identified by `panel`, `measure` and `subject`. It has either `text`, or a `value` with any of `low` and
`high` (a 95% interval), `standard_error` and `ratio`. A record that was stored after rounding also has `digits`, the
number of decimal places that are known, and may have `unit` and `is_signed`.
"""

import json
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from IPython.display import Markdown

RESULTS_DIRECTORY = Path(__file__).parent / "results"
Record = dict[str, Any]
Results = dict[tuple[str, str, str], Record]


def read_records(name: str) -> list[Record]:
    """Return the records of `results/{name}.jsonl`, in file order."""
    return [json.loads(line) for line in (RESULTS_DIRECTORY / f"{name}.jsonl").read_text("utf-8").splitlines()]


def load_results(*names: str) -> Results:
    """Return the records of the files `names`, keyed by (panel, measure, subject)."""
    results: Results = {}
    for name in names:
        for record in read_records(name):
            key = record["panel"], record["measure"], record["subject"]
            if key in results:
                raise ValueError(f"{name}.jsonl repeats the key {key}.")
            results[key] = record
    return results


def format_number(value: float, digits: int, is_signed: bool = False) -> str:
    """Format `value` with `digits` decimal places. With `is_signed`, a positive value gets a plus sign."""
    sign = "+" if is_signed and value > 0 else ""
    return f"{sign}{value:z,.{digits}f}".replace("-", "−")


def format_estimate(record: Record, scale: float = 1, has_interval: bool = True, **style: Any) -> str:
    """Format `record` times `scale`. `style` overrides the record's `digits`, `unit` and `is_signed`."""
    if "text" in record:
        return record["text"]
    record = record | style
    digits = record["digits"]
    text = format_number(scale * record["value"], digits, record.get("is_signed", False)) + record.get("unit", "")
    if "standard_error" in record:
        text += f" ± {format_number(scale * record['standard_error'], digits)}"
    if has_interval and "low" in record:
        low, high = (format_number(scale * record[bound], digits) for bound in ("low", "high"))
        text += f" ({low} to {high})"
    if "ratio" in record:
        text += f" ({record['ratio']}x)"
    return text


def format_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> Markdown:
    """Return a pipe table. Pandoc sets column widths from the dashes, so their counts follow the longest cells."""
    lines = [header, *rows]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * min(max(width, 10), 40) for width in widths])
    return Markdown("\n".join(f"| {' | '.join(line)} |" for line in lines))


def format_panel(results: Results, panel: str, heading: str = "") -> Markdown:
    """Return a table of `panel`, with a row per measure under `heading` and a column per subject, in file order."""
    cells = {key[1:]: format_estimate(record) for key, record in results.items() if key[0] == panel}
    if not cells:
        raise KeyError(f"No record has the panel {panel!r}.")
    measures = dict.fromkeys(measure for measure, _ in cells)
    subjects = dict.fromkeys(subject for _, subject in cells)
    rows = [[measure, *(cells.get((measure, subject), "") for subject in subjects)] for measure in measures]
    return format_table([heading, *subjects], rows)
