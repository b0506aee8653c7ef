import json
import re
import socket
import threading
from contextlib import contextmanager
from types import SimpleNamespace

import pytest
import uvicorn

from mpengine import Engine, SamplingParams
from mpengine.server.app import create_app
from mpengine.server.protocol import ServedModel
from tests.runtime.jobs import job
from tests.support import VERSE, byte_tokenizer, command, save_model

# ChatML, in which the reply opens with a thought if that is asked for.
TEMPLATE = (
    "{% for message in messages %}"
    "<|im_start|>{{ message.role }}\n{{ message.content }}<|im_end|>\n"
    "{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n"
    "{% if enable_thinking %}<think>\n{% endif %}{% endif %}"
)


@contextmanager
def serving(folder, *flags):
    with job(command("serve", "--port", 0, "--model-parallel", 2, *flags), folder) as started:
        started.wait_until(lambda: "serving" in started.stderr)
        started.url = re.search(r"(http://\S+)/", started.stderr)[1]
        yield started


@pytest.fixture(scope="package")
def server(tmp_path_factory):
    """The bundled model on two ranks."""
    with serving(tmp_path_factory.mktemp("server"), "--queue-size", 24) as started:
        yield started
        assert "Traceback" not in started.stderr


@contextmanager
def serving_here(engine, name, api_key=None, allowed_origins=(), **defaults):
    """A server on a thread of this process, for an engine that the test can also call itself."""
    model = ServedModel(engine, name, SamplingParams(**defaults))
    app = create_app(
        model, request_tokens=65536, queue_size=24, api_key=api_key, allowed_origins=allowed_origins
    )
    server = uvicorn.Server(uvicorn.Config(app, log_config=None, timeout_graceful_shutdown=2))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        try:
            yield SimpleNamespace(url=url, engine=engine)
        finally:
            server.should_exit = True
            thread.join()


@pytest.fixture(scope="package")
def tiny_server(exact):
    """The suite's random character model, at fp32, under a name with a slash."""
    with serving_here(exact, "tests/tiny") as server:
        yield server


@pytest.fixture(scope="package")
def chat_server(tmp_path_factory):
    """A random instruction-tuned model: its server, its folder, and itself in transformers."""
    folder = tmp_path_factory.mktemp("chat")
    tokenizer = byte_tokenizer(VERSE + "\n".join("光霜乡长江香"), size=400)
    tokenizer.add_special_tokens(["<|im_start|>", "<|im_end|>"])
    tokenizer.add_tokens(["<think>", "</think>"])
    model = save_model(folder, tokenizer, n_positions=1024)
    model.generation_config.eos_token_id = tokenizer.token_to_id("<|im_end|>")
    model.generation_config.save_pretrained(folder)
    settings = {
        "tokenizer_class": "PreTrainedTokenizerFast",
        "eos_token": "<|im_end|>",
        "chat_template": TEMPLATE,
    }
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))
    with Engine(folder, precision="fp32") as engine, serving_here(engine, "chat") as server:
        assert engine.is_instruction_tuned
        server.folder = folder
        server.model = model
        yield server
