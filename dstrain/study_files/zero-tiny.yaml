# The same settings on two ranks of one CPU core each, with offload in fp32: many CPUs lack bf16.
extends: zero
data:
  data: {vocab_size: 4000}
stages:
  train:
    recipe: translate-tiny
    needs: 2 gpus
    settings: {train.max_steps: 40, schedule.warmup_steps: 10}
    grid:
      ds_config:
        - zero0_fp32
        - zero1_fp32
        - zero2_fp32
        - zero3_fp32
        - zero2_offload_fp32
        - zero3_offload_fp32
        - zero1_bf16
        - zero2_bf16
        - zero3_bf16
        - zero2_fp16
