import gc
import random
import sys
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import pytest

from mpengine import Form, InputError
from mpengine.lyrics.cache import build_once
from mpengine.lyrics.compiler import FormCompiler
from tests.lyrics.cases import HAN
from tests.lyrics.vocabularies import REPLY
from tests.support import run

# Each thread's first use of pypinyin comes through another of its modules, and the import of the
# package is slowed so that they all arrive while it is under way.
FIRST_USES = """
import sys, threading, time
from concurrent.futures import ThreadPoolExecutor
from mpengine.lyrics import rhyme

importers = set()

class Watch:
    def find_spec(self, name, path, target=None):
        if name == "pypinyin":
            time.sleep(0.2)

def note(event, arguments):
    if event == "import" and arguments[0].startswith("pypinyin"):
        importers.add(threading.get_ident())

sys.meta_path.insert(0, Watch())
sys.addaudithook(note)
book = rhyme.rhyme_book()
uses = [lambda: book.class_of_ending("光"), lambda: book.usual_classes["光"]] * 4
with ThreadPoolExecutor(8) as pool:
    print(*set(pool.map(lambda use: use(), uses)), len(importers))
"""


def long_words(seed):
    rng = random.Random(seed)
    return ["".join(rng.choices(HAN[:20], k=50)) for _ in range(2000)]


def memory_of(work):
    """The bytes that are still held after the work, while its result is alive."""
    tracemalloc.start()
    try:
        result = work()
        held, _ = tracemalloc.get_traced_memory()
        assert result
        return held
    finally:
        tracemalloc.stop()


def test_only_one_thread_imports_pypinyin():
    assert run([sys.executable, "-c", FIRST_USES]).stdout.split() == ["江阳", "1"]


def test_threads_share_one_build_and_do_not_wait_for_another_key():
    builds = []
    other_is_built = threading.Event()

    def build(key):
        builds.append(key)
        assert key == "other" or other_is_built.wait(60)
        return [key]

    get = build_once(build, 2)
    with ThreadPoolExecutor(4) as pool:
        waiting = [pool.submit(get, "slow") for _ in range(4)]
        get("other")
        other_is_built.set()
    assert len({id(future.result()) for future in waiting}) == 1
    assert sorted(builds) == ["other", "slow"]


def test_a_refused_form_is_refused_again(characters):
    for _ in range(2):
        with pytest.raises(InputError, match="too few rhyming"):
            characters.start(Form(rhyme_scheme="A" * 30))


@pytest.mark.parametrize(
    "options",
    [
        {"ban_words": long_words(0)},
        {"ban_words": long_words(1), "line_lengths": 7},
        {"line_lengths": [200, 199] * 500},
        {"like": "[00:01.00]春风，明月。\n" * 500, "rhyme_scheme": "x"},
        {"template": "春风__，_月。\n" * 500},
    ],
    ids=["bans", "bans and lines", "lines", "song", "template"],
)
def test_a_large_form_is_compiled_once_for_all_prompts(byte_pairs, options):
    byte_pairs.start(Form(ban_words="花", rhyme="光"))
    byte_pairs.start(Form(ban_words="花"))
    byte_pairs.start(Form(like="花"))
    first, *others = [Form(**options) for _ in range(9)]
    assert memory_of(lambda: byte_pairs.start(first)) < 2_000_000  # the bans are 300 KB of UTF-8
    assert memory_of(lambda: [byte_pairs.start(form) for form in others]) < 40_000


def test_forms_with_the_same_bans_share_them(characters):
    forms = [Form(ban_words=long_words(0), acrostic=char) for char in HAN[:5]]
    characters.start(forms.pop())
    assert memory_of(lambda: [characters.start(form) for form in forms]) < 100_000


def test_the_caches_are_bounded(characters):
    compiler = FormCompiler(characters.tokenizer, characters.rows)

    def compile_many(count):
        for number in range(count):
            form = Form(ban_words=[f"{count}-{number}-{i:040}" for i in range(50)], line_lengths=5)
            compiler.compile(form, REPLY, False).start(0).allowed()
        return gc.collect() or True

    assert memory_of(lambda: compile_many(100)) < 2 * memory_of(lambda: compile_many(20))
