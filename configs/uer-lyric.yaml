# UER's model of modern lyrics. It separates lines with a comma, and was fine-tuned at length 512.
model: uer/gpt2-chinese-lyric
newline_token: ，
window: 512
max_new_tokens: 400
top_p: 0.9
max_line_repeats: 2
