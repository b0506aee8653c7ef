"""The engine from coroutines."""

import asyncio
import threading

import pytest

from mpengine import EngineError, InputError, SamplingParams
from mpengine.decoding.request import MOST_UNREAD_CHUNKS, Chunk, Request
from tests.support import eventually

ENDLESS = SamplingParams(max_new_tokens=-1, ignore_eos=True)


def run(coroutine):
    return asyncio.run(asyncio.wait_for(coroutine, 60))


def test_concurrent_async_streams_give_the_texts_of_generate(exact):
    batch = [SamplingParams(max_new_tokens=80, seed=seed, stop="山水") for seed in range(20)]

    async def read(params):
        return "".join([piece async for piece in exact.astream("春", params)])

    async def read_all():
        return await asyncio.gather(*map(read, batch))

    assert run(read_all()) == [exact.generate(["春"], params)[0].text for params in batch]


def test_awaiting_the_results_of_a_stream_does_not_leave_it_paused(exact):
    params = ENDLESS.replace(max_new_tokens=MOST_UNREAD_CHUNKS + 50, seed=1)

    async def results():
        request = await exact.asubmit("春", params, stream=True)
        return await request.aresults()

    assert run(results()) == exact.generate(["春"], params)


@pytest.mark.parametrize("how", ["close", "drop", "cancel"])
def test_leaving_an_async_stream_frees_its_place(exact, how):
    async def read_on(pieces):
        async for _ in pieces:
            pass

    async def leave():
        pieces = exact.astream("春", ENDLESS)
        await anext(pieces)
        assert exact.load.running == 1
        if how == "close":
            await pieces.aclose()
        elif how == "drop":
            del pieces
        else:
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(read_on(pieces), 0.01)
        await asyncio.to_thread(eventually, lambda: exact.load == (0, 0, 0))

    run(leave())


def test_a_slow_preparation_leaves_the_loop_free_and_can_be_abandoned(exact, monkeypatch):
    began = threading.Event()
    may_end = threading.Event()
    for_prompt = exact._tasks.for_prompt

    def slowly(*arguments):
        began.set()
        may_end.wait(30)
        return for_prompt(*arguments)

    async def abandon():
        submitting = asyncio.create_task(exact.asubmit("春", ENDLESS))
        await asyncio.to_thread(began.wait)
        assert submitting.cancel()
        may_end.set()

    monkeypatch.setattr(exact._tasks, "for_prompt", slowly)
    run(abandon())  # which also waits for the thread
    eventually(lambda: exact.load == (0, 0, 0))


def test_an_async_reader_gets_the_chunks_and_then_the_error():
    request = Request(SamplingParams(), [1], stream=True)
    texts = []

    def write():
        request.emit(Chunk(0, "春"))
        request.finish(EngineError("lost"))

    async def read():
        assert not await request.await_done(timeout=0.01)
        threading.Timer(0.01, write).start()
        async for chunk in request:
            texts.append(chunk.text)

    with pytest.raises(EngineError, match="lost"):
        run(read())
    assert texts == ["春"]


def test_an_async_stream_has_one_sample(exact):
    with pytest.raises(InputError, match="num_samples"):
        run(anext(exact.astream("春", SamplingParams(num_samples=2))))
