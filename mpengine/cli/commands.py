"""The commands, and what `--help` says of each before its options."""

from typing import NamedTuple


class Command(NamedTuple):
    purpose: str
    examples: list[str]  # each is also in the manual, whose examples the tests run


# Each command is a module of this package, with a function `run(arguments) -> exit status`.
COMMANDS = {
    "generate": Command(
        "write a poem or a song, or continue prompts",
        [
            "mpengine generate --tune 浣溪沙 --theme 中秋",
            "mpengine generate --couplet 春风得意马蹄疾",
            "mpengine generate --like song.lrc --theme 秋夜 --format lrc --seed 1",
            "mpengine generate --model my-model --theme 故乡",
            "mpengine generate --input-file prompts.txt --output songs.jsonl --seed 1",
        ],
    ),
    "check": Command(
        "mark the tones and rhymes of a poem against its tune",
        ["echo 白日依山尽，黄河入海流。欲穷千里目，更上一层楼。 | mpengine check -"],
    ),
    "tunes": Command("list the tunes, or show the pattern of one", ["mpengine tunes 浣溪沙"]),
    "train": Command(
        "teach a model a folder of songs", ["mpengine train --data songs --output my-model"]
    ),
    "serve": Command("show a page for writing lyrics, and answer OpenAI-style requests", []),
    "score": Command("print the perplexity of a text", ["mpengine score poem.txt"]),
}


def overview() -> str:
    purposes = [f"  {name:10}{command.purpose}" for name, command in COMMANDS.items()]
    first_example = COMMANDS["generate"].examples[0]
    return "\n".join(
        ["usage: mpengine COMMAND [--help]", "", *purposes, "", f"Try: {first_example}"]
    )


def introduction(name: str) -> str:
    purpose, examples = COMMANDS[name]
    sentence = f"{purpose[0].upper()}{purpose[1:]}."
    if not examples:
        return sentence
    return "\n  ".join([f"{sentence} For example:", *examples])
