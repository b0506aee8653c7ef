"""One module for each engine, with a class `Runner(folder, variant)`.

`generate(prompts, workload, seed)` returns how many new tokens it made for each prompt, or None if
the engine cannot do that work. `logits(ids)` returns [len(ids), vocabulary]. An engine that needs a
converted model also has `prepare(folder, variant)`, which is called before anything is timed.
For the long workload, `generate` sets `first_token_at`, by `time.perf_counter`.
"""
