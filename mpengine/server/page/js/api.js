// Calls to the server.

const OUT_OF_SERVICE = [502, 503, 504]; // it is stopping, or a proxy has lost it

let authorization = {};

/** `code` tells the kind, and `field` is the setting at fault, if one is. */
export class ServerError extends Error {
  constructor({ message = "", code = null, param = null, tracks }) {
    super(message);
    this.code = code;
    this.field = param;
    this.tracks = tracks; // of a melody, when the server cannot tell which is the voice
  }
}

const unreachable = () => new ServerError({ code: "unreachable" });

export function useKey(key) {
  // A header carries bytes, one for each character.
  const bytes = String.fromCharCode(...new TextEncoder().encode(key));
  authorization = { Authorization: `Bearer ${bytes}` };
}

/** Await a step of a call. Any failure but the caller's own abort means a lost connection. */
async function overNetwork(step) {
  try {
    return await step;
  } catch (error) {
    throw error.name === "AbortError" ? error : unreachable();
  }
}

async function send(path, body, signal) {
  const response = await overNetwork(
    fetch(path, {
      method: body ? "POST" : "GET",
      headers: { "Content-Type": "application/json", ...authorization },
      body: JSON.stringify(body),
      signal,
    }),
  );
  if (response.ok) return response;
  if (OUT_OF_SERVICE.includes(response.status)) throw unreachable();
  const answer = await response.json().catch(() => null);
  throw new ServerError(answer?.error ?? { message: `HTTP ${response.status}` });
}

export async function fetchJSON(path, body, signal) {
  return overNetwork((await send(path, body, signal)).json());
}

export async function fetchFile(path, body) {
  return overNetwork((await send(path, body)).blob());
}

/** The choices of a streamed completion, piece by piece. */
export async function* complete(request, signal) {
  const response = await send("v1/completions", { ...request, stream: true }, signal);
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let pending = "";
  while (true) {
    const { done, value } = await overNetwork(reader.read());
    if (done) throw unreachable(); // the stream was cut before its last event
    const events = (pending + value).split("\n\n");
    pending = events.pop();
    for (const event of events) {
      signal.throwIfAborted();
      const data = event.slice("data: ".length);
      if (data === "[DONE]") return;
      const { error, choices } = JSON.parse(data);
      if (error) throw new ServerError(error);
      yield* choices;
    }
  }
}
