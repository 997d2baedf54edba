"""Time the sampling of variable-length responses with an adapter, against batched `generate` on a peft model.

Both run in one process, `sample_responses` first, so the peak memory of `generate` is the maximum of the two.
"""

import json
import tempfile

import torch
from common import (
    get_peak_gib,
    load_contrast,
    load_stock_model,
    measure_matmul_seconds_per_token,
    parse_arguments,
    time_call,
)
from peft import PeftModel

from blinding.models.adapter import Adapter
from blinding.models.batching import pad_rows
from blinding.models.loading import load_subject
from blinding.models.sampling import sample_responses


def main() -> None:
    args = parse_arguments(__doc__, prompts=32, new_tokens=192)
    original = load_subject(args.model, prompt_tokens=args.prompt_tokens)
    adapter = Adapter(original)
    rows = original.chat.encode(load_contrast(args).sample(args.prompts // 2))
    seconds, responses = time_call(lambda: sample_responses(original.with_treatment(adapter), rows, args.new_tokens))
    peak = get_peak_gib()
    floor_seconds = sum(map(len, rows + responses)) * measure_matmul_seconds_per_token(original)

    with tempfile.TemporaryDirectory() as directory:
        adapter.save(directory)
        model = PeftModel.from_pretrained(load_stock_model(original), directory)
    ids, mask = pad_rows(rows, original.network.device)
    torch.manual_seed(0)
    options = dict(do_sample=True, temperature=1.0, top_k=0, top_p=1.0, max_new_tokens=args.new_tokens)
    stock_seconds, output = time_call(lambda: model.generate(input_ids=ids, attention_mask=mask.long(), **options))
    is_stop = torch.isin(output[:, ids.shape[1] :], ids.new_tensor(original.stop_ids)).long()

    token_count = sum(map(len, responses))
    stock_token_count = int((is_stop.cumsum(1) == is_stop).sum())  # Up to and including each row's first stop token
    results = {
        "ours": {"seconds": seconds, "tokens": token_count, "peak_gib": peak, "floor": floor_seconds},
        "generate": {"seconds": stock_seconds, "tokens": stock_token_count, "peak_gib": get_peak_gib()},
    }
    print(json.dumps(results | {"time_ratio": (stock_seconds / stock_token_count) / (seconds / token_count)}))


if __name__ == "__main__":
    main()
