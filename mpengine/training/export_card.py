"""A trained model's README.md. People publish it, so it holds no local path and no song."""

import json
from pathlib import Path
from typing import NamedTuple

from mpengine.checkpoint.layout import DataLayout
from mpengine.checkpoint.weights import Checkpoint


class ModelFacts(NamedTuple):
    base: Checkpoint | None  # None for random weights
    documents: int  # that were trained on
    held_out: int  # documents
    tokens: int  # in all of the steps
    steps: int
    perplexity_before: float | None = None  # on the held-out documents, if there are any
    perplexity_after: float | None = None
    added_characters: int = 0


def write_card(
    folder: Path, facts: ModelFacts, layout: DataLayout | None, lora_rank: int | None
) -> None:
    kind = f"A LoRA adapter of rank {lora_rank}" if lora_rank else "A language model"
    paragraphs = [
        _metadata(facts.base, is_adapter=bool(lora_rank)),
        f"{kind}, trained with `mpengine train` from {_base_in_words(facts.base)}.",
        _table(facts),
        f"```sh\nmpengine generate --model FOLDER {'--theme' if layout else '--prompt'} 故乡\n```",
    ]
    if lora_rank:
        paragraphs.append("In PEFT, load it with `AutoPeftModelForCausalLM`.")
    if layout:
        paragraphs.append(
            "In other programs, open the prompt with a line such as `《故乡》〔故乡、明月〕`: "
            "a title, and words for the text to use."
        )
    (folder / "README.md").write_text("\n\n".join(paragraphs) + "\n", "utf-8")


def _metadata(base: Checkpoint | None, is_adapter: bool) -> str:
    """The YAML header that the Hugging Face hub reads."""
    lines = [
        f"library_name: {'peft' if is_adapter else 'transformers'}",
        "pipeline_tag: text-generation",
        "tags: [mpengine]",
    ]
    if base and base.hub_name:
        lines.append(f"base_model: {json.dumps(base.hub_name)}")
    return "\n".join(["---", *lines, "---"])


def _base_in_words(base: Checkpoint | None) -> str:
    if base is None:
        return "random weights"
    if base.hub_name:
        return f"`{base.hub_name}`"
    if base.is_bundled:
        return "the model that comes with mpengine"
    return f"a local model of {base.config.weight_count:,} parameters"


def _table(facts: ModelFacts) -> str:
    rows = {
        "Documents trained on": f"{facts.documents:,}",
        "Documents held out": f"{facts.held_out:,}",
        "Characters added to the vocabulary": f"{facts.added_characters:,}",
        "Steps": f"{facts.steps:,}",
        "Tokens in those steps": f"{facts.tokens:,}",
    }
    for when, value in (("before", facts.perplexity_before), ("after", facts.perplexity_after)):
        if value is not None:
            rows[f"Held-out perplexity {when} training"] = f"{value:,.1f}"
    lines = [f"| {name} | {value} |" for name, value in rows.items()]
    return "\n".join(["| Training | |", "|---|--:|", *lines])
