"""Ollama's HTTP API: one request at a time, with no retries."""

import contextlib
import json
from collections.abc import AsyncIterator, Callable
from typing import Any, NamedTuple

import httpx2
import trio

from .dialects import Raw
from .errors import AgentError

LONGEST_ANSWER = 8_000_000
_CONNECT_SECONDS = 5
_LOOP_LENGTH = 1500
_LOOP_PERIOD = 300


class Fault(AgentError):
    """A request failed in a way that the next one may not."""


class Silent(Fault):
    """The server sent nothing for too long."""


class Refusal(AgentError):
    """The server will never take this request."""


class Missing(Refusal):
    """The server does not have this model."""


class Garbled(AgentError):
    """The server works, but the model's answer is of no use. The message is for the model."""


class Abilities(NamedTuple):
    """What a model can do. `context_size` is the most tokens that it was made for, if it says."""

    capabilities: frozenset[str]
    context_size: int | None


class OllamaClient:
    """Talks to one server, with no proxy. Every request raises `Fault` or `Refusal` if it fails.

    Cancelling one closes its connection, which makes the server stop generating.
    """

    def __init__(self, url: str, silence: float) -> None:
        self.url = url
        self._silence = silence
        # The system's certificates are slow to load, and a local server needs none.
        self._verify = url.startswith("https:")

    async def answers(self) -> bool:
        """Whether an Ollama is there."""
        with trio.move_on_after(_CONNECT_SECONDS), contextlib.suppress(Fault, Refusal):
            return "version" in await self._fetch("GET", "/api/version")
        return False

    async def models(self) -> list[str]:
        listed = (await self._fetch("GET", "/api/tags")).get("models") or ()
        return [str(each.get("name")) for each in listed]

    async def abilities(self, model: str) -> Abilities:
        shown = await self._fetch("POST", "/api/show", {"model": model})
        facts = shown.get("model_info") or {}
        size = facts.get(f"{facts.get('general.architecture')}.context_length")
        # A server too old to list capabilities says so itself if it cannot take tools.
        capabilities = frozenset(shown.get("capabilities") or ("completion", "tools"))
        return Abilities(capabilities, size if isinstance(size, int) and size > 0 else None)

    async def chat(self, request: dict[str, Any], hear: Callable[[str, str], None]) -> Raw:
        """Stream one answer. `hear` is given the content so far, and each new piece of thinking.

        Raises:
            Garbled: the model ran in circles, or Ollama could not parse its tool call.
        """
        content, thinking, looked_at = "", "", 0
        calls: list[Any] = []
        async with self._open("POST", "/api/chat", request) as lines:
            while (chunk := await lines.next()) is not None:
                if "error" in chunk:
                    raise _error(500, chunk)
                match chunk.get("message") or {}:
                    case {"tool_calls": found} if not isinstance(found, list | None):
                        raise Garbled("your tool calls were not a list")
                    case dict(message):
                        thought = str(message.get("thinking") or "")
                        content += str(message.get("content") or "")
                        thinking += thought
                        calls += message.get("tool_calls") or ()
                        hear(content, thought)
                if chunk.get("done"):
                    return Raw(content, calls, chunk.get("done_reason") == "length")
                if len(content) + len(thinking) >= looked_at + _LOOP_PERIOD:
                    looked_at = len(content) + len(thinking)
                    if _runs_in_circles(content or thinking):
                        raise Garbled("your reply repeated the same words over and over")
        raise Fault("the answer broke off before its end")

    async def _fetch(self, method: str, path: str, body: object = None) -> dict[str, Any]:
        async with self._open(method, path, body) as lines:
            return await lines.next() or {}

    @contextlib.asynccontextmanager
    async def _open(self, method: str, path: str, body: object) -> AsyncIterator["_Lines"]:
        timeout = httpx2.Timeout(self._silence, connect=_CONNECT_SECONDS)
        content = None if body is None else json.dumps(body).encode()
        headers = {"Content-Type": "application/json"}
        try:
            async with (
                httpx2.AsyncClient(trust_env=False, verify=self._verify, timeout=timeout) as http,
                http.stream(method, self.url + path, content=content, headers=headers) as response,
            ):
                lines = _Lines(response.aiter_bytes())
                try:
                    if response.status_code != 200:
                        said = None
                        with contextlib.suppress(Fault):
                            said = await lines.next()
                        raise _error(response.status_code, said or {})
                    yield lines
                finally:
                    await lines.aclose()
        except (httpx2.ReadTimeout, httpx2.WriteTimeout):
            raise Silent(f"the server sent nothing for {self._silence:g} s") from None
        except (httpx2.ConnectError, httpx2.ConnectTimeout):
            raise Fault(f"nothing answers at {self.url}") from None
        except httpx2.HTTPError:
            raise Fault("the connection to the server broke") from None


class _Lines:
    """A response as JSON objects, one to a line."""

    def __init__(self, pieces: AsyncIterator[bytes]) -> None:
        self._pieces: Any = pieces
        self._held = b""
        self._size = 0

    async def next(self) -> dict[str, Any] | None:
        while b"\n" not in self._held.lstrip() and (piece := await anext(self._pieces, None)) is not None:
            self._held += piece
            self._size += len(piece)
            if self._size > LONGEST_ANSWER:
                raise Fault(f"the server sent more than {LONGEST_ANSWER // 10**6} MB in one answer")
        line, _, self._held = self._held.lstrip().partition(b"\n")
        if not line:
            return None
        with contextlib.suppress(ValueError, RecursionError):
            if isinstance(chunk := json.loads(line.decode(errors="replace")), dict):
                return chunk
        raise Fault(f"the server sent something that is not Ollama's JSON: {line[:80]!r}")

    async def aclose(self) -> None:
        await self._pieces.aclose()


def _error(status: int, body: dict[str, Any]) -> AgentError:
    said = str(body.get("error") or f"HTTP {status}")[:500]
    if "parsing tool call" in said or "XML syntax error" in said:
        return Garbled(f"your tool call was not well formed ({said})")
    if status == 404 and "error" in body:
        return Missing(said)
    lasting = "requires more system memory" in said or "invalid JSON schema" in said
    return Fault(said) if (status >= 500 or status in (408, 429)) and not lasting else Refusal(said)


def _runs_in_circles(text: str) -> bool:
    tail = text[-_LOOP_LENGTH:]
    return len(tail) == _LOOP_LENGTH and any(tail[n:] == tail[:-n] for n in range(1, _LOOP_PERIOD + 1))
