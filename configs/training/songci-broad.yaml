# The bundled model, first stage: from random weights, and mostly on 诗.
# mpengine/bundled/songci/README.md has the whole recipe.
model: build/songci/base
random_weights: true
data: build/songci/broad.jsonl
held_out: build/songci/held-out.jsonl
output: build/songci/broad
steps: 6000
batch_size: 512
learning_rate: 0.004
weight_decay: 0.3
dropout: 0.1
infill_share: 0.12
