# The six systems of Nakazawa (2020). Give it ASPEC-JC, and --mono with both Wikipedias.
data:
  shared: {vocab_size: 60000, mono_sample: 4327685}
  separate: {vocab_size: 60000, mono_sample: 4327685, separate_vocab: true}
stages:
  xmlm: {recipe: nakazawa-xmlm}
  mlm: {recipe: nakazawa-mlm}
  mlm-zh: {recipe: nakazawa-mlm, settings: {data.languages: zh}}
  mlm-ja: {recipe: nakazawa-mlm, settings: {data.languages: ja}}
  separate-mlm-zh: {recipe: nakazawa-mlm, data: separate, settings: {data.languages: zh}}
  separate-mlm-ja: {recipe: nakazawa-mlm, data: separate, settings: {data.languages: ja}}
  baseline: {recipe: nakazawa-baseline}
  from-xmlm: {recipe: nakazawa-xmlm-transfer, init: xmlm}
  from-mlm: {recipe: nakazawa-transfer, init: mlm}
  from-two-mlms: {recipe: nakazawa-transfer, init_encoder: mlm-zh, init_decoder: mlm-ja}
  separate-baseline: {recipe: nakazawa-baseline, data: separate}
  separate-from-two-mlms:
    recipe: nakazawa-transfer
    data: separate
    init_encoder: separate-mlm-zh
    init_decoder: separate-mlm-ja
systems:
  Baseline: {stage: baseline, paper_bleu: 43.65}
  XMLM: {stage: from-xmlm, paper_bleu: 45.03}
  MLM_shared: {stage: from-mlm, paper_bleu: 46.75}
  MLM_separate: {stage: from-two-mlms, paper_bleu: 47.26}
  Baseline (two vocabularies): {stage: separate-baseline, paper_bleu: 42.31}
  MLM_separate (two vocabularies): {stage: separate-from-two-mlms, paper_bleu: 45.96}
evaluate: {beam: 1}
