# The bundled model, second stage: mostly 诗, since the 词 are few enough to be learned by heart.
# mpengine/bundled/songci/README.md has the whole recipe.
model: build/songci/broad
data: build/songci/long.jsonl
held_out: build/songci/held-out.jsonl
output: build/songci/long
steps: 4000
batch_size: 256
learning_rate: 0.004
optimizer: muon
decay_share: 0
infill_share: 0.12
seed: 1
