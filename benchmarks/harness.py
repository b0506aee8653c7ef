"""lm-evaluation-harness through our server, against its `hf` model: python -m benchmarks.harness

It needs `pip install 'lm-eval[api]' accelerate`. That wants an older chardet than mpengine does, so
give it an environment of its own, and name the one that has mpengine with --server-python.
"""

import argparse
import sys
from typing import Any

from benchmarks.processes import serving
from benchmarks.workloads import GPT2

# The most that one text's log-likelihood may differ, at fp32. Both sides round in their own order.
MOST_DIFFERENCE = 2e-3

# Each question has its right answer first.
_QUESTIONS = [
    ("The capital of France is", [" Paris", " a river", " Peking"]),
    ("Two and two make", [" four", " five", " twenty-two and a half"]),
    ("Twinkle, twinkle, little", [" star", " car", " 星星"]),
    ("She poured the tea into a", [" cup.", " cloud.", " Tuesday."]),
    ("The United States of", [" America", " Amnesia"]),
    ("one, two, three, four,", [" five, six, seven", " ten, nine, eight"]),
    ("床前明月光，", ["疑是地上霜。", "汗滴禾下土。"]),
    ("白日依山尽，黄河", ["入海流", "天上来", " flows"]),
    ("def add(a, b):\n    return", [" a + b\n", " a - b\n"]),
    ("", ["Once upon a time", "Time a upon once"]),
    ("The rain fell on the roof all night. " * 12 + "The rain fell on the", [" roof", " moon"]),
]


def _tasks() -> list[dict[str, Any]]:
    """One for each kind of request that the harness makes."""
    import datasets

    rows = [{"question": question, "choices": choices} for question, choices in _QUESTIONS]

    def task(output_type: str, rows: list[dict[str, Any]], **settings: Any) -> dict[str, Any]:
        return settings | {
            "task": output_type,
            "output_type": output_type,
            "custom_dataset": lambda **_: {"test": datasets.Dataset.from_list(rows)},
            "test_split": "test",
            "doc_to_text": "{{question}}",
            "target_delimiter": "",
        }

    until = {"until": ["\n", "."], "max_gen_toks": 12, "do_sample": False}
    return [
        task("multiple_choice", rows, doc_to_choice="choices", doc_to_target=0),
        task("loglikelihood_rolling", rows, doc_to_target="{{question}}{{choices[0]}}"),
        task("generate_until", rows[:4], doc_to_target="{{choices[0]}}", generation_kwargs=until),
    ]


def _evaluate(kind: str, **model_args: Any) -> dict[str, list[Any]]:
    """Each task's responses, in order."""
    from lm_eval import simple_evaluate
    from lm_eval.tasks import TaskManager

    results = simple_evaluate(
        kind, model_args, _tasks(), batch_size=4, device="cpu", bootstrap_iters=0,
        task_manager=TaskManager(include_defaults=False),
    )  # fmt: skip
    return {
        name: [response for sample in samples for response in sample["filtered_resps"]]
        for name, samples in results["samples"].items()
    }


def _agrees(ours: dict[str, list[Any]], theirs: dict[str, list[Any]]) -> bool:
    def pairs(task: str) -> list[tuple[Any, Any]]:
        return list(zip(ours[task], theirs[task], strict=True))

    choices = pairs("multiple_choice")  # each is (log-likelihood, whether it is the greedy text)
    differences = [abs(our[0] - their[0]) for our, their in choices]
    differences += [abs(our - their) for our, their in pairs("loglikelihood_rolling")]
    same_greedy = [our[1] == their[1] for our, their in choices]
    same_texts = [our == their for our, their in pairs("generate_until")]
    print(f"{len(differences)} log-likelihoods differ by at most {max(differences):.1e}")
    print(f"{sum(same_greedy)} of {len(choices)} agree on being the greedy text")
    print(f"{sum(same_texts)} of {len(same_texts)} greedy texts are the same")
    return max(differences) <= MOST_DIFFERENCE and all(same_greedy) and all(same_texts)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.harness", description=__doc__)
    parser.add_argument("--model", default=GPT2)
    parser.add_argument("--precision", default="fp32", help="ours; the bound is for fp32")
    parser.add_argument("--model-parallel", type=int, default=1)
    parser.add_argument("--server-python", default=sys.executable)
    given = parser.parse_args()

    flags = ["--model", given.model, "--precision", given.precision]
    flags += ["--model-parallel", given.model_parallel]
    with serving(*flags, python=given.server_python) as server:
        url = f"http://127.0.0.1:{server.port}/v1/completions"
        ours = _evaluate("local-completions", model=given.model, base_url=url)
    theirs = _evaluate("hf", pretrained=given.model, dtype="float32")
    sys.exit(not _agrees(ours, theirs))


if __name__ == "__main__":
    main()
