# The papers' settings against ours, by the time to the first system's best dev BLEU.
settings: {train.max_epochs: 20}
stages:
  Imamura's Transformer: {recipe: imamura-transformer, settings: {valid.every_steps: 500}}
  Nakazawa's baseline: {recipe: nakazawa-baseline, settings: {valid.every_steps: 6250}}
  Ours with Adam:
    recipe: translate-base
    settings: {optimizer.name: adam, optimizer.lr: 2.0e-3, valid.every_steps: 500}
  Ours: {recipe: translate-base, settings: {valid.every_steps: 500}}
