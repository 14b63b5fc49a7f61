"""The peer's side of against_transformers.py: a bare loop, with no Trainer or loader to slow it."""

import json
import sys
import time

import numpy as np
import torch
from transformers import BertConfig, BertForMaskedLM


def main(
    tokens: str, shape: dict, interval: int, device: str, uses_bf16: bool, mask_rate: float
) -> None:
    model = BertForMaskedLM(BertConfig(**shape)).to(device).train()
    optimizer = torch.optim.AdamW(model.parameters(), 1e-4, fused=True)
    batches = torch.from_numpy(np.load(tokens)).long().to(device)
    times = [time.perf_counter()]
    for batch in batches:
        is_chosen = torch.rand(batch.shape, device=device) < mask_rate
        with torch.autocast(device, torch.bfloat16, enabled=uses_bf16):
            loss = model(
                input_ids=batch.masked_fill(is_chosen, 3),
                labels=batch.masked_fill(~is_chosen, -100),
            ).loss
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 5.0)
        optimizer.step()
        optimizer.zero_grad()
        if len(times) % interval == 0:
            torch.get_device_module(device).synchronize()
        times.append(time.perf_counter())
    print(json.dumps(times))


if __name__ == "__main__":
    main(**json.loads(sys.argv[1]))
