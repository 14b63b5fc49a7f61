"""The peer's side of against_transformers.py: a bare loop, with no Trainer or loader to slow it."""

import sys
import time

import numpy as np
import torch
from transformers import BertConfig, BertForMaskedLM


def main(tokens: str, pieces: str, warm_up: str, precision: str) -> None:
    config = BertConfig(
        vocab_size=int(pieces),
        hidden_size=512,
        num_hidden_layers=6,
        num_attention_heads=8,
        intermediate_size=2048,
    )
    model = BertForMaskedLM(config).train()
    optimizer = torch.optim.AdamW(model.parameters(), 1e-4, fused=True)
    batches = torch.from_numpy(np.load(tokens)).long()
    ends = []
    for batch in batches:
        is_chosen = torch.rand(batch.shape) < 0.15
        with torch.autocast("cpu", torch.bfloat16, enabled=precision == "bf16"):
            loss = model(
                input_ids=batch.masked_fill(is_chosen, 3),
                labels=batch.masked_fill(~is_chosen, -100),
            ).loss
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 5.0)
        optimizer.step()
        optimizer.zero_grad()
        ends.append(time.perf_counter())
    print(batches[int(warm_up) :].numel() / (ends[-1] - ends[int(warm_up) - 1]))


if __name__ == "__main__":
    main(*sys.argv[1:])
