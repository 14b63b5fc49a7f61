"""The peer's side of against_trainer.py: each step's tokens, and the clock around each."""

import json
import sys
import time
from pathlib import Path

import torch
from transformers import (
    AutoModelForSeq2SeqLM,
    AutoTokenizer,
    DataCollatorForSeq2Seq,
    Seq2SeqTrainer,
    Seq2SeqTrainingArguments,
    TrainerCallback,
)


def main(folder: str, pairs: str, steps: int, batch_size: int, uses_bf16: bool) -> None:
    model, tokenizer = (
        AutoModelForSeq2SeqLM.from_pretrained(folder),
        AutoTokenizer.from_pretrained(folder),
    )
    examples = [
        tokenizer(source, text_target=target)
        for source, target in json.loads(Path(pairs).read_text())
    ]
    tokens, times = [], []

    class Counting(Seq2SeqTrainer):
        def training_step(self, model, inputs, *rest):
            tokens.append(int(inputs["attention_mask"].sum() + (inputs["labels"] >= 0).sum()))
            return super().training_step(model, inputs, *rest)

    class Clock(TrainerCallback):
        def on_step_end(self, *_, **__):
            times.append(time.perf_counter())

        on_train_begin = on_step_end

    arguments = Seq2SeqTrainingArguments(
        str(Path(folder).with_name("trainer")),
        max_steps=steps,
        per_device_train_batch_size=batch_size,
        # Its least padding.
        train_sampling_strategy="group_by_length",
        optim="adamw_torch_fused",
        label_smoothing_factor=0.1,
        bf16=uses_bf16,
        use_cpu=not torch.cuda.is_available(),
        save_strategy="no",
        disable_tqdm=True,
    )
    collator = DataCollatorForSeq2Seq(tokenizer, model)
    Counting(model, arguments, collator, examples, callbacks=[Clock()]).train()
    print(json.dumps([tokens, times]))


if __name__ == "__main__":
    main(**json.loads(sys.argv[1]))
