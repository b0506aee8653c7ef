"""The prompt, on a real pseudo-terminal."""

import termios

import pexpect
import pytest

from tests.runtime.jobs import launcher
from tests.support import SCRIPT, environment, greedy


def open_terminal(tiny, name, *flags):
    program, *words = map(
        str,
        [
            *launcher(name),
            SCRIPT,
            "--model",
            tiny.folder,
            "--model-parallel",
            2,
            "--precision",
            "fp32",
            *flags,
        ],
    )
    env = environment(TERM="xterm", PROMPT_TOOLKIT_NO_CPR="1")
    terminal = pexpect.spawn(program, words, env=env, encoding="utf-8", timeout=90)
    terminal.expect_exact(">>>")
    return terminal


def assert_leaves_cleanly(terminal):
    terminal.expect(pexpect.EOF)
    assert termios.tcgetattr(terminal.child_fd)[3] & termios.ICANON
    assert terminal.wait() == 0


@pytest.mark.parametrize("name", ["torchrun alone", "torchrun"])
def test_esc_and_ctrl_c_cancel_the_answer_and_keep_the_model(tiny, name):
    terminal = open_terminal(tiny, name, "--max-new-tokens", -1, "--ignore-eos")
    for key in ("\x1b", "\x03"):
        terminal.send("x\r")
        terminal.expect("(?s)[\u4e00-\u9fff].{200}")
        terminal.send(key)
        terminal.expect(r"tokens/s, seed \d+, cancelled")
        terminal.expect_exact(">>>")
    terminal.send("\x04")
    assert_leaves_cleanly(terminal)


def test_editing_history_paste_and_changing_options(tiny, exact):
    terminal = open_terminal(tiny, "none", "--max-new-tokens", 30, "--ignore-eos")

    def expect_answer(keys, prompt):
        terminal.send(keys + "\r")
        terminal.expect_exact("[30 tokens")
        [result] = exact.generate([prompt], greedy(30, ignore_eos=True, no_repeat_ngram_size=2))
        assert result.text in terminal.before.replace("\r\n", "\n")
        terminal.expect_exact(">>>")

    terminal.send("/set --top-p 3\r")
    terminal.expect_exact("top_p: input should be")
    terminal.send("/set --temperature 0 --no-repeat-ngram-size 2\r\r")
    expect_answer("春花月\x7f\x1b[D风", "春风花")  # backspace, then left
    expect_answer("\x1b[A夜", "春风花夜")  # up
    expect_answer("\x1b[200~山水\r云雨\x1b[201~", "山水\n云雨")
    terminal.send("/set --line-lengths 3 --acrostic 江\r\r")  # with a form, Enter alone writes
    terminal.expect(r"江\w\w\r\n")
    terminal.expect_exact(">>>")
    terminal.send("stop\r")
    assert_leaves_cleanly(terminal)
