# Nakazawa (2020), translation from nakazawa-mlm. Give --init, or --init-encoder and --init-decoder.
extends: nakazawa-baseline
