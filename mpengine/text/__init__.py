"""Text to tokens and back: the three tokenizer families, prompts, streams and users' files."""
