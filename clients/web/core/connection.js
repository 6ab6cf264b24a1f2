// A receiver's WebSocket connection, with automatic reconnection.
import { describeDisconnect, describeRejection } from "./failure.js";
import { VERSION, decodeFrame } from "./protocol.js";

export const DEFAULT_URL = "ws://127.0.0.1:8765/streams/default";
const RETRY_DELAY_MS = 250;
const REJECTED_RETRY_DELAY_MS = 5000;
const PING_INTERVAL_MS = 1000;
const RESPONSE_TIMEOUT_MS = 10_000;

/** Returns the URL of the stream `name` on the server that served this page. */
export const getStreamUrl = (/** @type {string} */ name) =>
  `${location.origin.replace("http", "ws")}/streams/${encodeURIComponent(name)}`;

/** Sends the hello, decodes messages, measures the round-trip time, and retries after a disconnect. */
export class Connection {
  /** Whether the server has accepted the hello. */
  isReady = false;
  roundTripMs = 0;
  #url;
  #hello;
  #onMessage;
  /** @type {WebSocket | null} */
  #socket = null;
  #timer;
  #retryTimeMs = 0;
  #lastMessageTimeMs = 0;
  #lastPingTimeMs = 0;
  #isPingPending = false;
  #hasServerResponded = false;

  /**
   * @param {string} url
   * @param {Record<string, any> & {token?: string}} options The hello's fields.
   * @param {(message: any) => void} onMessage Called with each server message, and with
   *   `{type: "closed", wasRejected, failure}`.
   */
  constructor(url, options, onMessage) {
    this.#url = url;
    this.#hello = { type: "receiver", version: VERSION, ...options };
    this.#onMessage = onMessage;
    this.#openSocket();
    this.#timer = setInterval(() => this.#checkTimers(), RETRY_DELAY_MS / 2);
  }

  /**
   * Sends `message` as JSON.
   * @param {object} message
   */
  send(message) {
    this.#socket?.send(JSON.stringify(message));
  }

  /**
   * Sets the style on the current socket, and in the hello for later reconnections.
   * @param {string | null} name One of the server's styles, or null for no style.
   * @param {number} [strength] From 0 to 1.
   */
  setStyle(name, strength = 1) {
    Object.assign(this.#hello, { style: name, style_strength: strength });
    // An open socket has already sent its hello, which the server processes before this message.
    if (this.#socket?.readyState === WebSocket.OPEN) this.send({ type: "style", name, strength });
  }

  /** Closes the socket and stops reconnecting. */
  close() {
    clearInterval(this.#timer);
    this.#closeSocket();
  }

  #openSocket() {
    const socket = (this.#socket = new WebSocket(this.#url));
    this.#lastMessageTimeMs = performance.now();
    socket.binaryType = "arraybuffer";
    socket.onopen = () => this.send(this.#hello);
    socket.onmessage = ({ data }) => this.#handleData(data);
    socket.onerror = () => {};
    socket.onclose = () => this.#handleDisconnect();
  }

  /** @param {string | ArrayBuffer} data */
  #handleData(data) {
    [this.#lastMessageTimeMs, this.#hasServerResponded] = [performance.now(), true];
    if (typeof data !== "string") {
      const frame = decodeFrame(data);
      return frame ? this.#onMessage({ type: "frame", ...frame }) : undefined;
    }
    const message = JSON.parse(data);
    if (message.type === "ping") {
      this.roundTripMs = this.#lastMessageTimeMs - this.#lastPingTimeMs;
      this.#isPingPending = false;
    }
    this.isReady ||= message.type === "ready";
    this.#onMessage(message);
    if (message.type === "error" && !this.isReady) this.#handleDisconnect(describeRejection(message, this.#hello.token));
  }

  #checkTimers() {
    const now = performance.now();
    if (!this.#socket) return now >= this.#retryTimeMs ? this.#openSocket() : undefined;
    // A hidden tab's timers fire once a minute, so the timeout starts only at an unanswered ping.
    const pingWaitStartMs = this.#isPingPending ? Math.max(this.#lastPingTimeMs, this.#lastMessageTimeMs) : now;
    const waitStartMs = this.isReady ? pingWaitStartMs : this.#lastMessageTimeMs;
    if (now - waitStartMs > RESPONSE_TIMEOUT_MS) return this.#handleDisconnect();
    if (this.isReady && !this.#isPingPending && now - this.#lastPingTimeMs > PING_INTERVAL_MS) {
      [this.#lastPingTimeMs, this.#isPingPending] = [now, true];
      this.send({ type: "ping" });
    }
  }

  /** @param {import("./failure.js").Failure} [rejection] Present if the server rejected the hello. */
  #handleDisconnect(rejection) {
    const wasRejected = Boolean(rejection);
    const failure = rejection ?? describeDisconnect(this.#url, this.#hasServerResponded);
    this.#closeSocket();
    this.#retryTimeMs = performance.now() + (wasRejected ? REJECTED_RETRY_DELAY_MS : RETRY_DELAY_MS);
    this.#onMessage({ type: "closed", wasRejected, failure });
  }

  #closeSocket() {
    if (this.#socket) {
      this.#socket.onclose = this.#socket.onmessage = this.#socket.onopen = null;
      this.#socket.close();
    }
    [this.#socket, this.isReady, this.#isPingPending] = [null, false, false];
  }
}
