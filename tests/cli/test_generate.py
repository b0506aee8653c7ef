import shutil
from pathlib import Path

import pytest

from mpengine import Engine, SamplingParams
from mpengine.text.families import load_tokenizer
from tests.checkpoint.writers import save_cpm
from tests.lyrics.checker import check
from tests.runtime.jobs import free_port, launcher
from tests.support import (
    SCRIPT,
    byte_tokenizer,
    command,
    environment,
    greedy,
    random_model,
    reference_scores,
    run,
    save_cpm_vocabulary,
)


def test_text_goes_to_stdout_and_timing_to_stderr(tiny, exact, tmp_path):
    flags = ["--model", tiny.folder, "--precision", "fp32", "--seed", 2, "--num-samples", 3]
    done = run(command("generate", *flags, "--prompt", "春", "--output", tmp_path / "song.txt"))
    samples = exact.generate(["春"], SamplingParams(seed=2, num_samples=3))
    assert (
        done.stdout
        == "\n\n".join(sample.text for sample in samples) + "\n"
        == (tmp_path / "song.txt").read_text()
    )
    assert "tokens/s, seed 2" in done.stderr


def test_piped_lines_are_answered_until_stop(tiny, exact):
    flags = ["--model", tiny.folder, "--precision", "fp32", "--temperature", 0]
    piped = "\ufeff春\r\n\n风\r\0\nstop\n花\n"
    done = run(command("generate", *flags, "--max-new-tokens", 9), input=piped)
    results = exact.generate(["春", "风"], greedy(9))
    assert done.stdout == "".join(result.text + "\n" for result in results)
    assert (done.returncode, "line 4: not utf-8 text" in done.stderr) == (2, True)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "gbk"])
def test_a_prompt_is_the_same_from_any_file(cli, exact, capsys, encoding):
    prompt = "春风花月夜，山水云雨江天。人来人去"
    saved = f"{prompt} \r\n \r\n".encode(encoding)
    Path("prompt.txt").write_bytes(saved)
    flags = ["--temperature", 0, "--max-new-tokens", 9]
    assert cli(*flags, "--input-text", "prompt.txt") == cli(*flags, piped=saved) == 0
    assert capsys.readouterr().out == (exact.generate([prompt], greedy(9))[0].text + "\n") * 2


def test_stop_takes_a_line_break_as_a_shell_passes_it(cli, exact, capsys):
    [whole] = exact.generate(["春"], SamplingParams(seed=1, ignore_eos=True))
    assert "\n" in whole.text
    cli("--prompt", "春", "--seed", 1, "--ignore-eos", "--stop", r"\n")
    assert capsys.readouterr().out == whole.text.partition("\n")[0] + "\n"


@pytest.mark.parametrize(("flag", "line"), [("--like", "山水云雨"), ("--template", "山水__")])
def test_the_form_that_a_file_was_read_as_is_shown_once(cli, caplog, capsys, flag, line):
    Path("song.txt").write_text(f"春江花月夜\n{line}\n")
    assert cli(flag, "song.txt", piped="春\n风\n".encode()) == 0
    assert caplog.text.count("2 lines of 5,4 characters") == 1
    assert "lines" not in capsys.readouterr().out


def test_a_dead_end_is_told_at_the_prompt_and_in_a_batch(cli, batch, capsys, caplog):
    every_token_once = ["--no-repeat-ngram-size", 1, "--ignore-eos", "--max-new-tokens", 99]
    cli("--prompt", "春", *every_token_once)
    assert "dead end" in capsys.readouterr().err
    _, [record] = batch("春\n", *every_token_once, name="in.txt")
    assert record["finish_reason"] == "dead_end"
    assert "line 1: cut short at a dead end" in caplog.text
    assert "1 at a dead end" in caplog.text


def test_a_text_that_is_cut_at_a_length_nobody_asked_for_says_so(cli, capsys):
    cli("--prompt", "春", "--ignore-eos")
    assert "cut short at the default length" in capsys.readouterr().err
    cli("--prompt", "春", "--ignore-eos", "--max-new-tokens", 256)
    cli("--prompt", "春", "--line-lengths", "5,5")
    assert "cut short" not in capsys.readouterr().err


def test_an_endless_text_ends_quietly_with_its_reader(tiny):
    Engine(tiny.folder, model_parallel=2).close()  # a first run would say that it compiles
    endless = ["--prompt", "a", "--max-new-tokens", -1, "--ignore-eos"]
    words = command("generate", "--model", tiny.folder, "--model-parallel", 2, *endless)
    done = run(["sh", "-c", '"$@" | head -c 9000 | wc -c', "sh", *words])
    assert (done.stdout.strip(), done.stderr) == ("9000", "")


@pytest.fixture(scope="module")
def broken(tiny, tmp_path_factory):
    folder = tmp_path_factory.mktemp("broken")
    for name in ("truncated", "misfit"):
        shutil.copytree(tiny.folder, folder / name)
    weights = folder / "truncated" / "model.safetensors"
    weights.write_bytes(weights.read_bytes()[:9000])
    byte_tokenizer().save(str(folder / "misfit" / "tokenizer.json"))
    (folder / "empty").mkdir()
    (folder / "tiny").symlink_to(tiny.folder)
    (folder / "typo.yaml").write_text("temprature: 0.5\n")
    return folder


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--model ./nowhere", "./nowhere does not exist"),
        ("--model empty", "is not a model"),
        ("--model truncated", "model.safetensors is truncated"),
        ("--model misfit", "tokenizer does not fit"),
        ("--model tiny --model-parallel 5", "more than the model's 4 attention heads"),
        ("--model some/model", "the hub did not supply it"),
        ("--top-p 2", "top_p: input should be less than or equal to 1"),
        ("--model tiny --window 97", "96 positions"),
        ("--model tiny --hidden-size 2560", "--hidden-size is 2560, but the checkpoint has 48"),
        ("--temprature 1", "did you mean --temperature"),
        ("--config typo.yaml", "did you mean temperature"),
        ("--output typo.yaml", "exists: add --overwrite"),
    ],
)
def test_bad_input_gives_one_line_and_status_2(broken, flags, cause):
    closed_port = environment(
        HF_ENDPOINT=f"http://127.0.0.1:{free_port()}", HF_HOME=str(broken / "hub")
    )
    done = run(
        command("generate", "--model-parallel", 2, "--prompt", "春", *flags.split()),
        cwd=broken,
        env=closed_port,
    )
    [line] = done.stderr.splitlines()
    assert (done.returncode, done.stdout) == (2, "")
    assert cause in line


def test_the_original_command_line_runs(tmp_path):
    (tmp_path / "bpe_3w_new").mkdir()
    (tmp_path / "CKPT").mkdir()
    save_cpm_vocabulary(tmp_path / "bpe_3w_new")
    save_cpm(random_model(128, n_positions=64), tmp_path / "CKPT", 2)
    (tmp_path / "example.txt").write_bytes("春江花月夜<eod>明月照人归<eod>\r\n".encode("gbk"))
    (tmp_path / "result.txt").write_text("an earlier result")
    flags = """--model-parallel-size 2 --num-layers 2 --hidden-size 48 --load CKPT
        --num-attention-heads 4 --seq-length 64 --max-position-embeddings 64
        --cache-dir cache --out-seq-length 1500 --temperature 1
        --top_k 0 --top_p 0 --tokenizer-path bpe_3w_new/ --vocab-size 128 --input-text example.txt
        --fp16 --seed 1 --distributed-backend nccl"""
    done = run([*launcher("torch.distributed.launch"), SCRIPT, *flags.split()], cwd=tmp_path)
    tokenizer = load_tokenizer(tmp_path / "bpe_3w_new")
    prompt_tokens = len(tokenizer.encode("春江花月夜") + tokenizer.encode("明月照人归")) + 2
    assert f"[{1500 - prompt_tokens} tokens" in done.stderr
    assert done.stdout == (tmp_path / "result.txt").read_text()
    assert "<eod>" not in done.stdout


def test_score_prints_the_perplexity(tiny, exact, tmp_path):
    text = "春风花月夜，山水云雨江天。\n" * 5 + "人来"
    (tmp_path / "book.txt").write_bytes(text.replace("\n", "\r\n").encode("gbk"))
    done = run(
        command("score", "--model", tiny.folder, "--precision", "fp32", tmp_path / "book.txt")
    )
    scores = reference_scores(tiny.model, exact.tokenizer.encode(text))
    assert float(done.stdout.split()[1]) == pytest.approx(
        2.718281828 ** (-sum(scores) / len(scores)), rel=1e-4
    )


def test_a_template_file_fills_in_any_locale(tmp_path):
    (tmp_path / "tune.lrc").write_bytes(
        "[00:01.00]白日依山尽，\r\n[00:05.00]黄河＿＿＿。\r\n".encode("gbk")
    )
    flags = ["--prompt", "", "--template", tmp_path / "tune.lrc", "--rhyme-scheme", "ａａ"]
    in_ascii = environment(PYTHONIOENCODING="ascii")
    done = run(command("generate", *flags), env=in_ascii, may_fork=False)
    check(done.stdout.strip(), scheme="AA", template="白日依山尽，\n黄河___。")
