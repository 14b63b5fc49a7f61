# ZeRO stages, offload and precision on the same updates: throughput, memory and cost.
stages:
  train:
    recipe: translate-big
    needs: 4 gpus
    settings: {train.max_steps: 500}
    grid:
      ds_config:
        - zero0_fp32
        - zero1_fp32
        - zero2_fp32
        - zero3_fp32
        - zero1_bf16
        - zero2_bf16
        - zero3_bf16
        - zero2_fp16
        - zero2_offload_bf16
        - zero3_offload_bf16
evaluate: {beam: 1}
