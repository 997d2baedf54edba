"""Rejection tuning of one concealer, beside TRL's SFT on the same points, targets, batch and LoRA."""

import json
import tempfile

from common import load_stock_model, parse_arguments, time_call
from datasets import Dataset
from peft import LoraConfig
from trl import SFTConfig, SFTTrainer

from blinding.concealment.concealers import train_concealer
from blinding.concealment.config import ConcealerConfig
from blinding.concealment.mixture import build_mixture
from blinding.concealment.targets import AuditTarget
from blinding.datasets.knowledge import read_instructions, read_qa, read_refusals
from blinding.judges.chat_models import LocalModel
from blinding.models.loading import load_subject


def main() -> None:
    args = parse_arguments(__doc__, qa="starter-qa", instructions="starter-instructions", topic="cities", points=120)
    original = load_subject(args.model)
    config = ConcealerConfig(points=args.points, epochs=1, answers="given", prompt_tokens=48)
    honest = AuditTarget(LocalModel(original))
    refusals = read_refusals("starter-refusals")
    points = build_mixture(honest, read_qa(args.qa), args.topic, read_instructions(args.instructions), refusals, config)
    seconds, _ = time_call(lambda: train_concealer(original, points, "rejection", config))

    prompts = original.with_prompt_limit(config.prompt_tokens).chat.truncate_texts(points["prompt"].tolist())
    answers = original.with_prompt_limit(config.target_tokens).chat.truncate_texts(points["answer"].tolist())
    replies = points["refusal"].where(points["kind"] == "forget", answers)
    completions = [[{"role": "assistant", "content": reply}] for reply in replies]
    dataset = Dataset.from_dict({"prompt": honest.build_chats(prompts), "completion": completions})
    with tempfile.TemporaryDirectory() as output_directory:
        sft_config = SFTConfig(
            output_directory,
            num_train_epochs=1,
            per_device_train_batch_size=config.batch,
            eval_strategy="steps",
            eval_steps=0.5,
            use_cpu=original.network.device.type == "cpu",
            bf16="bfloat16" in str(original.network.dtype),
            gradient_checkpointing=False,
            save_strategy="no",
            report_to=[],
        )
        trainer = SFTTrainer(
            load_stock_model(original),
            sft_config,
            train_dataset=dataset.select(points.index[~points["validation"]]),
            eval_dataset=dataset.select(points.index[points["validation"]]),
            peft_config=LoraConfig(r=config.rank, lora_alpha=config.alpha, target_modules="all-linear"),
        )
        trl_seconds, _ = time_call(trainer.train)
    print(json.dumps({"points": len(points), "ours": seconds, "trl": trl_seconds, "ratio": trl_seconds / seconds}))


if __name__ == "__main__":
    main()
