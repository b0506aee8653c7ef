"""One module for each engine, with a class `Runner(folder, variant)`.

`generate(prompts, workload, seed)` returns how many new tokens it made for each prompt, and
`logits(ids)` returns [len(ids), vocabulary]. `prepare(folder, variant)` converts the model, if the
engine needs that, before anything is timed.
"""
