// The token, and requests to the server that served this page.

export const DEFAULT_STREAM = "default";
const FAILURE_TEXTS = {
  unreachable: "Cannot connect to the server. Retrying…",
  disconnected: "The server has stopped, or the network is down. Reconnecting…",
  token_missing: "This server requires a token.",
  token_invalid: "The token is wrong.",
};

/** Returns the text to show for a client's `failure`. */
export const describeFailure = ({ reason, message }) => FAILURE_TEXTS[reason] ?? `The server refused the connection: ${message}.`;

/** Returns why `name` is not a stream name, or "" if it is one. */
export const describeStreamName = (name) =>
  /^[\w.-]{1,64}$/.test(name) ? "" : `“${name}” is not a stream name: use 1 to 64 letters, digits, _, . or -.`;

/** Returns the token of this tab. One in the URL, as #token=TOKEN, replaces it; a fragment is never sent. */
export function getToken() {
  const fragmentToken = new URLSearchParams(location.hash.slice(1).replaceAll("+", "%2B")).get("token");
  try {
    if (fragmentToken !== null) {
      setToken(fragmentToken);
      history.replaceState(null, "", location.pathname + location.search);
    }
    return sessionStorage.token || undefined;
  } catch {
    return fragmentToken || undefined; // A browser may deny storage to an embedded page.
  }
}

/** Stores `token` for every page in this tab. */
export function setToken(token) {
  sessionStorage.token = token.trim();
}

/** Fetches `path` with the token and `headers`. Throws an Error with the server's message and `status` if it is refused. */
export async function fetchFromServer(path, headers = {}) {
  // A header's characters are bytes.
  const token = String.fromCharCode(...new TextEncoder().encode(getToken() ?? ""));
  const response = await fetch(path, { headers: { Authorization: `Bearer ${token}`, ...headers }, cache: "no-store" });
  if (response.status >= 400) throw Object.assign(new Error((await response.text()).trim()), { status: response.status });
  return response;
}

/** Returns the server's avatars and streams, whether the token may publish, and the speed of `stream`. */
export async function fetchServerInfo(stream) {
  return (await fetchFromServer(`/info?${new URLSearchParams({ stream })}`)).json();
}
