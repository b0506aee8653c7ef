"""An OpenAI-compatible endpoint and a page for writing lyrics: thin layers on `Engine`."""
