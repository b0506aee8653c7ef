# The bundled model, first stage: from random weights, on 诗 and 词, at a level learning rate.
# mpengine/bundled/songci/README.md has the whole recipe.
model: build/songci/base
random_weights: true
data: build/songci/broad.jsonl
held_out: build/songci/held-out.jsonl
output: build/songci/broad
steps: 1750
batch_size: 128
learning_rate: 0.004
decay_share: 0
infill_share: 0.12
