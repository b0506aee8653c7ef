"""The manual: its examples run, its links lead somewhere, and its Chinese pages keep up."""

import re
from importlib import import_module

import pytest

from mpengine import Form, check
from mpengine.cli.commands import COMMANDS
from tests.support import ROOT, examples, run

RUN_HERE = ("usage", "batch", "forms", "tunes", "songs", "training", "python", "chat")
RUN_BY_THE_SERVERS_TESTS = "docs/server.md"
WITH_EXAMPLES = ["README.md", *(f"docs/{page}.md" for page in RUN_HERE)]
USER_PAGES = (
    *RUN_HERE, "install", "models", "tokenizers", "ranks", "server", "page", "combinations",
)  # fmt: skip
TRANSLATIONS = {"README.md": "README.zh.md"} | {
    f"docs/{page}.md": f"docs/zh/{page}.md" for page in USER_PAGES
}
PAGES = sorted(
    str(path.relative_to(ROOT)) for path in [*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")]
)

BLOCK = re.compile(r"^```\w+\n.*?^```", re.DOTALL | re.MULTILINE)
FLAG = re.compile(r"(?<![\w-])--[a-z][\w-]*")
COMMAND_LINE = re.compile(rf"(?:mpengine |scripts/)({'|'.join(COMMANDS)})(?:\.py)? ([^`\n]*)")


def text_of(page):
    return (ROOT / page).read_text()


def prose_of(page):
    return BLOCK.sub("", text_of(page))


def code_of(page):
    """Without the comments, which are translated."""
    return [re.sub(r"  +# .*", "", block) for block in BLOCK.findall(text_of(page))]


def anchors_of(page):
    """As GitHub makes them from the headings."""
    headings = re.findall(r"^#+ (.*)", prose_of(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", WITH_EXAMPLES)
def test_the_examples_run_in_order(page, tmp_path):
    assert examples(page)
    for example in examples(page):
        done = run(example, cwd=tmp_path)
        assert done.returncode == 0, done.stderr
        assert "error" not in done.stderr
        assert done.stdout or "--output" in example[-1]


def test_no_other_english_page_has_an_example_to_run():
    english = set(PAGES) - set(TRANSLATIONS.values())
    assert set(filter(examples, english)) == {*WITH_EXAMPLES, RUN_BY_THE_SERVERS_TESTS}


def test_the_examples_of_help_are_among_those_that_run():
    lines = {
        line for page in WITH_EXAMPLES for *_, code in examples(page) for line in code.splitlines()
    }
    assert {line for command in COMMANDS.values() for line in command.examples} <= lines


def test_every_command_in_the_manual_has_real_flags(capsys):
    """Also those that no test can run, since they need a large model or a cluster."""
    known = {}
    for name in COMMANDS:
        with pytest.raises(SystemExit):
            import_module(f"mpengine.cli.{name}").run(["--help"])
        known[name] = set(FLAG.findall(capsys.readouterr().out))
    manual = "\n".join(map(text_of, TRANSLATIONS))
    commands = COMMAND_LINE.findall(manual.replace("\\\n", ""))
    assert len(commands) > 30
    for name, arguments in commands:
        assert set(FLAG.findall(arguments.replace("_", "-"))) <= known[name], arguments


def test_the_poem_in_the_readme_keeps_to_its_tune():
    tune, poem = re.search(
        r"--tune (\S+).*\n```\n\n```text\n([^`]+)", text_of("README.md")
    ).groups()
    assert check(poem, Form(tune=tune)).passed


@pytest.mark.parametrize(("english", "chinese"), TRANSLATIONS.items())
def test_a_chinese_page_has_the_code_and_the_names_of_the_english_one(english, chinese):
    """So its examples need not be run again, and a new option cannot be left out of it."""
    assert code_of(chinese) == code_of(english)
    names = re.compile(r"--[a-z][\w-]*|\b[a-z]+_[a-z_]+\b")
    assert set(names.findall(prose_of(chinese))) == set(names.findall(prose_of(english)))


def test_every_link_leads_to_a_file_and_its_heading():
    broken = []
    for page in PAGES:
        for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose_of(page)):
            target = (ROOT / page).parent / path if path else ROOT / page
            if not target.exists() or (anchor and anchor not in anchors_of(target)):
                broken.append((page, path, anchor))
    assert not broken
