"""GPT-2 over the kernel operators, and the one step that every way of decoding is made of."""
