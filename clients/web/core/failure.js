// Classifies why a client is not connected.

/**
 * @typedef {object} Failure
 * @property {"unreachable" | "disconnected" | "token_missing" | "token_invalid" | "unknown_avatar" | "overloaded" | "rejected"} reason
 * @property {string} message
 */

/**
 * Returns the failure for `error`, the server's response to a hello with `token`.
 * @param {{message: string, code?: string, retry?: boolean}} error
 * @param {string} [token]
 * @returns {Failure}
 */
export function describeRejection({ message, code, retry }, token) {
  if (code === "token") return { reason: token ? "token_invalid" : "token_missing", message };
  if (code === "avatar") return { reason: "unknown_avatar", message };
  return { reason: retry ? "overloaded" : "rejected", message };
}

/**
 * Returns the failure for a socket to `url` that closed without a rejection. A browser hides the status of a failed
 * HTTP upgrade, so that is `unreachable` too.
 * @param {string} url
 * @param {boolean} hasServerResponded Whether any socket of this client has received a message.
 * @returns {Failure}
 */
export function describeDisconnect(url, hasServerResponded) {
  if (hasServerResponded) return { reason: "disconnected", message: `lost the connection to ${url}` };
  const causes = "no server is listening, or it refuses the stream name, this page's origin or more connections";
  return { reason: "unreachable", message: `cannot connect to ${url}: ${causes}` };
}
