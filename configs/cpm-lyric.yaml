# A CPM fine-tune on lyrics, whose every line ends with <eod>. Add --model and --tokenizer.
prompt_format: lines
max_new_tokens: 600
temperature: 1.0
top_p: 0.9
max_line_repeats: 2
