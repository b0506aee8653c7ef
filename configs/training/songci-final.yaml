# The bundled model, second stage: a short one, in which two fifths of the text are 词.
# mpengine/bundled/songci/README.md has the whole recipe.
model: build/songci/broad
data: build/songci/final.jsonl
held_out: build/songci/held-out.jsonl
output: build/songci/final
steps: 200
batch_size: 256
learning_rate: 0.0003
optimizer: muon
dropout: 0.1
infill_share: 0.18
seed: 1
save_precision: fp16
