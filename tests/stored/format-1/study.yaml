{
 "data": {
  "text": {
   "vocab_size": 520
  }
 },
 "settings": {
  "model.width": 8,
  "model.heads": 1,
  "model.feed_forward_width": 8,
  "model.encoder_layers": 1,
  "model.decoder_layers": 1,
  "model.activation": "gelu",
  "model.max_positions": 64,
  "optimizer.eps": 0.0001,
  "optimizer.lr": 0.03,
  "schedule.name": "constant",
  "schedule.warmup_steps": 2,
  "train.tokens_per_update": 1100,
  "log.every_steps": 50,
  "tracking.mlflow": false,
  "checkpoint.keep": 1,
  "average.keep": 0,
  "train.max_steps": 150
 },
 "evaluate": {
  "beam": 1
 },
 "stages": {
  "plain": {
   "recipe": "translate-tiny"
  }
 }
}