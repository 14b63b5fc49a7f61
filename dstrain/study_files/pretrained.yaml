# From scratch, against our own masked LM, against a public encoder, by BLEU and cost.
# Give it a parallel corpus, and --mono in both languages.
data:
  data: {vocab_size: 32000}
stages:
  lm: {recipe: mlm-base}
  public: {model: FacebookAI/xlm-roberta-base}
  scratch: {recipe: translate-base}
  from-lm: {recipe: translate-base, init: lm}
  from-public: {recipe: finetune, init: public}
systems:
  From scratch: {stage: scratch}
  Our masked LM: {stage: from-lm}
  Public encoder: {stage: from-public}
