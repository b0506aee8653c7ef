"""What an operator sees: a line in the log for each request, and metrics for Prometheus."""

import logging
import time
from urllib.parse import quote

import prometheus_client as prometheus
from fastapi.responses import Response
from starlette.types import Scope

from mpengine.engine import Engine
from mpengine.server.admission import Admission
from mpengine.server.record import Record

_SECONDS_BUCKETS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120, 300)
_LONGEST_LOGGED_PATH = 100
# The page calls this for each keystroke, so it is logged only when it fails.
_QUIET_ROUTES = {"/lyrics/sheet"}

_log = logging.getLogger(__name__)


class Monitor:
    def __init__(self, engine: Engine, admission: Admission, log_requests: bool) -> None:
        self._log_requests = log_requests
        self._registry = registry = prometheus.CollectorRegistry()
        prometheus.ProcessCollector(registry=registry)

        def counter(name: str, meaning: str, *labels: str) -> prometheus.Counter:
            return prometheus.Counter(f"mpengine_{name}", meaning, labels, registry=registry)

        def histogram(name: str, meaning: str, *labels: str) -> prometheus.Histogram:
            return prometheus.Histogram(
                f"mpengine_{name}", meaning, labels, registry=registry, buckets=_SECONDS_BUCKETS
            )

        def gauge(name: str, meaning: str) -> prometheus.Gauge:
            return prometheus.Gauge(f"mpengine_{name}", meaning, registry=registry)

        self._requests = counter("requests", "HTTP requests ended", "route", "status", "code")
        self._durations = histogram("request_duration_seconds", "From arrival to end", "route")
        self._first_token = histogram(
            "time_to_first_token_seconds", "From a request's arrival to each prompt's first token"
        )
        self._prompt_tokens = counter("prompt_tokens", "Tokens in prompts")
        self._cached_tokens = counter("cached_tokens", "Prompt tokens found in the prefix cache")
        self._new_tokens = counter("generation_tokens", "Tokens written")

        running = gauge("num_requests_running", "Prompts in the batch")
        running.set_function(lambda: engine.load.running)
        waiting = gauge("num_requests_waiting", "Prompts waiting for a place in the batch")
        waiting.set_function(lambda: engine.load.waiting)
        open_prompts = gauge("open_prompts", "Prompts that count against --queue-size")
        open_prompts.set_function(lambda: admission.open_prompts)
        cache_usage = gauge("kv_cache_usage_ratio", "The share of the KV cache that requests hold")
        cache_usage.set_function(lambda: engine.load.cache_usage)

    def report(self, scope: Scope, record: Record) -> None:
        """Of a request that has ended."""
        seconds = time.monotonic() - record.started
        # A route's pattern, unlike a path, holds nothing of the client's: its labels stay few.
        route = getattr(scope.get("route"), "path", None)
        self._requests.labels(route or "other", record.status, record.error_code or "").inc()
        self._durations.labels(route or "other").observe(seconds)
        if record.answer_id:
            self._prompt_tokens.inc(record.prompt_tokens)
            self._cached_tokens.inc(record.cached_tokens)
            self._new_tokens.inc(record.new_tokens)
            for first_token_seconds in record.first_token_seconds:
                self._first_token.observe(first_token_seconds)

        is_quiet = route in _QUIET_ROUTES and record.status == 200
        if self._log_requests and not is_quiet:
            path = route or quote(scope["path"])[:_LONGEST_LOGGED_PATH]
            _log.info("%s", _log_line(scope, path, record, seconds))

    def metrics(self) -> Response:
        text = prometheus.generate_latest(self._registry)
        return Response(text, media_type=prometheus.CONTENT_TYPE_LATEST)


def _log_line(scope: Scope, path: str, record: Record, seconds: float) -> str:
    client, _ = scope.get("client") or ("-", None)
    words = [client, scope["method"], path, str(record.status), f"seconds={seconds:.3f}"]
    if record.error_code:
        words.append(f"error={record.error_code}")
    if record.first_token_seconds:
        words.append(f"first_token={min(record.first_token_seconds):.3f}")
    if record.answer_id:
        words.append(f"prompt_tokens={record.prompt_tokens}")
        words.append(f"new_tokens={record.new_tokens}")
        words.append(f"id={record.answer_id}")
    return " ".join(words)
