import pytest

from tests.support import examples, run

PAGES = ("usage", "batch", "forms", "tunes", "songs", "training", "python", "chat")
MANUAL = [f"docs/{page}.md" for page in PAGES]


@pytest.mark.parametrize("page", ["README.md", "README.zh.md", *MANUAL])
def test_the_examples_run_in_order(page, tmp_path):
    assert examples(page)
    for example in examples(page):
        done = run(example, cwd=tmp_path)
        assert done.returncode == 0, done.stderr
        assert "error" not in done.stderr
        assert done.stdout or "--output" in example[-1]
