# A CPM fine-tune on novels. Add --model and --tokenizer.
prompt_format: text
max_new_tokens: 1500
ignore_eos: true
temperature: 0.9
top_p: 0.9
no_repeat_ngram_size: 12
