import multiprocessing
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from mpengine import EngineError, SamplingParams
from mpengine.decoding.request import MOST_UNREAD_CHUNKS, Chunk, Request
from mpengine.text.stream import TextStream
from tests.support import reference_logprobs, reference_scores


def test_every_thread_gets_the_whole_results(exact):
    params = SamplingParams(max_new_tokens=2 * MOST_UNREAD_CHUNKS, seed=1, ignore_eos=True)
    request = exact.submit("春", params, stream=True)
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda _: request.results(), range(4)))
    assert results == [exact.generate(["春"], params)] * 4


def test_an_error_reaches_every_caller_and_leaves_the_text_readable():
    request = Request(SamplingParams(), [1], stream=False)
    request.emit(Chunk(0, "春"))
    request.finish(EngineError("lost"))
    for _ in range(2):
        with pytest.raises(EngineError, match="lost"):
            request.results()
    assert request.take() == [Chunk(0, "春")]


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_gets_an_error_from_its_parents_open_request():
    request = Request(SamplingParams(), [1], stream=True)
    finished = Request(SamplingParams(), [1], stream=False)
    finished.emit(Chunk(0, "秋", finish_reason="stop"))
    finished.finish()

    def in_child():
        for wait in (request.wait, request.results, lambda: list(request)):
            with pytest.raises(EngineError, match="fork"):
                wait()
        request.cancel()
        assert finished.results()[0].text == "秋"

    # The fork comes while another thread is in the middle of `emit`, and holds the request's lock.
    in_emit, forked = threading.Event(), threading.Event()
    request._readable.notify_all = lambda: (in_emit.set(), forked.wait())
    writer = threading.Thread(target=request.emit, args=[Chunk(0, "春")])
    writer.start()
    in_emit.wait()
    child = multiprocessing.get_context("fork").Process(target=in_child)
    child.start()
    forked.set()
    writer.join()
    child.join(30)
    child.kill()
    assert child.exitcode == 0
    assert not request.done
    assert request.take() == [Chunk(0, "春")]


@pytest.mark.parametrize("search", [{}, {"num_beams": 2}, {"top_k": 2, "penalty_alpha": 0.5}])
def test_reasoning_is_kept_apart_from_the_answer(bench, monkeypatch, search):
    [plain] = bench().generate([5], max_new_tokens=30, **search)
    assert plain.reasoning is None

    class ThinksForTenTokens(TextStream):
        tokens_seen = 0

        def write(self, piece, *arguments, **keywords):
            text = super().write(piece, *arguments, **keywords)
            self.tokens_seen += 1
            self.is_reasoning = self.tokens_seen <= 10
            return text

    monkeypatch.setattr("mpengine.decoding.continuation.TextStream", ThinksForTenTokens)
    [thinking] = bench().generate([5], max_new_tokens=30, **search)
    assert thinking.reasoning
    assert thinking.text
    assert thinking.reasoning + thinking.text == plain.text


def test_a_request_tells_what_the_model_was_not_shown(exact):
    params = SamplingParams(max_new_tokens=0)
    whole = exact.submit("春风" * 48, params)
    assert (whole.unknown_characters, whole.cut_tokens) == ("", 0)
    cut = exact.submit("X春YX" + "风" * 96, params)
    assert (cut.unknown_characters, cut.cut_tokens) == ("XY", 100 - 96 // 2)


def test_a_scored_prompt_has_the_logprobs_and_alternatives_of_transformers(engine, tiny):
    ids = [5 + index * 7 % 20 for index in range(70)]
    params = SamplingParams(max_new_tokens=3, seed=1, logprobs=True, top_logprobs=2)
    request = engine.submit(ids, params, score_prompt=True)
    [scores] = request.prompt_scores.results()
    assert scores.logprobs == pytest.approx(reference_scores(tiny.model, ids), abs=1e-4)
    best = reference_logprobs(tiny.model, ids)[:-1].topk(2).indices.tolist()
    assert [[id for id, _ in row] for row in scores.top_logprobs] == best
    assert request.results() == engine.generate([ids], params)
