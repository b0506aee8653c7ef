# The bundled model, second stage: half of the text is 词, and the learning rate falls to 0.
# mpengine/bundled/songci/README.md has the whole recipe.
model: build/songci/broad
data: build/songci/final.jsonl
held_out: build/songci/held-out.jsonl
output: build/songci/final
steps: 1050
batch_size: 128
learning_rate: 0.0032
optimizer: muon
infill_share: 0.18
seed: 1
save_precision: fp16
