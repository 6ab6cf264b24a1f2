// A renderer-independent client that receives a stream's frames and queues utterances on it.
import { Connection } from "./connection.js";
import { Playout } from "./playout.js";

const PLAYOUT_MARGIN_SECONDS = 0.008;
const MARKER_TIMEOUT_SECONDS = 0.1;
const REQUEST_TIMEOUT_SECONDS = 5;
const MAX_PENDING_MARKERS = 256;
const TERMINAL_EVENT_KINDS = ["finished", "cancelled", "refused", "full", "lost"];
const getTimeSeconds = () => performance.now() / 1000;

/**
 * @typedef {"connecting" | "refused" | "waiting" | "live" | "stalled" | "resting"} State
 * @typedef {import("./failure.js").Failure} Failure
 * @typedef {{kind: string, id: string, message?: string}} UtteranceEvent
 * @typedef {{caption?: string, interrupt?: boolean}} PlayOptions
 * @typedef {object} AvatarOptions
 * @property {string} [url] The stream's WebSocket URL.
 * @property {string} [token]
 * @property {"full" | "network" | "solver" | "copy"} [method]
 * @property {boolean} [idle] Requests idle motion whenever nothing plays; true by default.
 * @property {boolean} [anchor] Keeps a live source in place and facing forward; false by default.
 */

/**
 * @typedef {{time: number, rotations: number[][], root?: number[], face?: number[]}} ClipFrame
 * @typedef {object} Events
 * @property {State} state
 * @property {Failure | null} failure Emitted on a change.
 * @property {object[]} skeleton The joints of the frames that follow; emitted on each connection.
 * @property {string} gloss
 * @property {string} caption Empty when the caption ends, or the connection drops.
 * @property {{kind: string, text: string}} marker A marker of any kind, emitted when its frame is displayed.
 * @property {UtteranceEvent} utterance
 * @property {string[]} unmatchedFace The source's face curves that the avatar cannot show; emitted on a change.
 * @property {string} error
 */

/** Receives frames, interpolates them for display, and reconnects automatically. */
export class Client {
  /** @type {State} */
  state = "connecting";
  /** @type {Failure | null} Why the client is not connected; null while it is, and during the first attempt. */
  failure = null;
  /** @type {Record<string, number>} Joint indices by VRM 1.0 bone name; empty until the `avatar` message. */
  boneIndices = {};
  /** @type {string[]} The blend shape name of each weight in `frame.face`. */
  faceNames = [];
  /** @type {string[]} The server's style names; empty until the `ready` message. */
  styles = [];
  #connection;
  #playout = new Playout();
  #delaySeconds = 0;
  #serverLatencyMs = 0;
  #speed = 1;
  #utteranceCount = 0;
  #hasCaption = false;
  /** @type {{kind: string, text: string, dueTime: number, hasFrame: boolean}[]} */
  #markers = [];
  /** @type {Map<string, (event: UtteranceEvent) => void>} */
  #resolversById = new Map();
  /** @type {Map<string, object>} Requests made while disconnected, by utterance id. */
  #unsentRequests = new Map();
  /** @type {Record<string, Set<(value: any) => void>>} */
  #listeners = {};

  /**
   * @param {string} url
   * @param {Record<string, any>} [hello] Fields of the receiver hello, such as `skeleton`, `token` and `anchor`.
   *   `idle` is true unless specified.
   */
  constructor(url, { idle = true, ...hello } = {}) {
    this.#connection = new Connection(url, { idle, ...hello }, (message) => this.#handleMessage(message));
  }

  /** The index of the joint that `frame.root` positions; -1 until the `avatar` message. */
  get hips() {
    return this.boneIndices.hips ?? -1;
  }

  /** Milliseconds from a frame's arrival at the server to its display. */
  get latencyMs() {
    return this.#serverLatencyMs + this.#connection.roundTripMs / 2 + this.#delaySeconds * 1000;
  }

  /**
   * Adds `listener` for the event `name`.
   * @template {keyof Events} Name
   * @param {Name} name
   * @param {(value: Events[Name]) => void} listener
   * @returns {() => void} Removes the listener.
   */
  on(name, listener) {
    (this.#listeners[name] ??= new Set()).add(listener);
    return () => void this.#listeners[name].delete(listener);
  }

  /** Emits the markers that are due, and returns the frame to display now, or null before the first frame. */
  sample() {
    const playoutTime = getTimeSeconds() - this.#delaySeconds;
    while (this.#markers.length && this.#markers[0].dueTime <= playoutTime) {
      const [{ kind, text }] = this.#markers.splice(0, 1);
      this.#emit("marker", { kind, text });
      if (kind === "gloss" || kind === "caption") this.#emit(kind, text);
    }
    return this.#playout.sample(playoutTime);
  }

  /**
   * Queues `glosses` from the server's lexicon as one utterance.
   * @param {import("./utterance.js").UtteranceItem[]} glosses
   * @param {PlayOptions & {spans?: import("./utterance.js").GrammarSpan[]}} [options]
   * @returns {Promise<UtteranceEvent>} The terminal event: finished, cancelled, refused, full or lost.
   */
  play(glosses, options) {
    return this.#queueUtterance({ glosses, ...options });
  }

  /**
   * Queues `frames` as one utterance, and resolves as `play` does.
   * @param {ClipFrame[]} frames Evenly spaced, on the declared skeleton.
   * @param {PlayOptions & {face?: string[]}} [options]
   */
  playFrames(frames, options) {
    return this.#queueUtterance({ frames, ...options });
  }

  /** Cancels the unsent, queued and playing utterances. */
  cancel() {
    for (const id of this.#unsentRequests.keys()) this.#emitUtteranceEvent({ kind: "cancelled", id });
    if (this.#connection.isReady) this.#connection.send({ type: "control", action: "cancel" });
  }

  /**
   * Sets the queue's playback speed multiplier.
   * @param {number} speed From 0.1 to 4.
   */
  setSpeed(speed) {
    this.#speed = speed;
    if (this.#connection.isReady) this.#connection.send({ type: "control", action: "speed", speed });
  }

  /**
   * Fades to the style `name`: one of `styles`, or null for no style.
   * @param {string | null} name
   * @param {number} [strength] From 0 to 1.
   */
  setStyle(name, strength = 1) {
    this.#connection.setStyle(name, strength);
  }

  /** Disconnects permanently. Unfinished utterances end as `lost`. */
  close() {
    this.#connection.close();
    for (const id of this.#resolversById.keys()) this.#emitUtteranceEvent({ kind: "lost", id });
  }

  /** @type {(fields: object) => Promise<UtteranceEvent>} */
  #queueUtterance(fields) {
    const id = String(++this.#utteranceCount);
    const request = { type: "play", id, ...fields };
    if (this.#connection.isReady) this.#connection.send(request);
    else {
      this.#unsentRequests.set(id, request);
      const message = `no connection to the server within ${REQUEST_TIMEOUT_SECONDS} s`;
      const onTimeout = () =>
        this.#unsentRequests.has(id) && this.#emitUtteranceEvent({ kind: "refused", id, message });
      setTimeout(onTimeout, REQUEST_TIMEOUT_SECONDS * 1000);
    }
    return new Promise((resolve) => this.#resolversById.set(id, resolve));
  }

  /** @param {any} message */
  #handleMessage(message) {
    switch (message.type) {
      case "frame": {
        const dueTime = this.#playout.add(message, getTimeSeconds());
        for (const marker of this.#markers) if (!marker.hasFrame) Object.assign(marker, { dueTime, hasFrame: true });
        this.#serverLatencyMs = message.latencyMs;
        return;
      }
      case "ready":
        this.#delaySeconds = 1 / message.fps + PLAYOUT_MARGIN_SECONDS;
        this.faceNames = [];
        this.styles = message.styles ?? [];
        if (this.#speed !== 1) this.setSpeed(this.#speed);
        for (const request of this.#unsentRequests.values()) this.#connection.send(request);
        this.#unsentRequests.clear();
        return this.#setFailure(null);
      case "avatar":
        this.boneIndices = {};
        for (const [index, { bone }] of message.skeleton.entries()) if (bone) this.boneIndices[bone] = index;
        this.#emit("skeleton", message.skeleton);
        return this.#playout.clear();
      case "face":
        this.faceNames = message.names;
        this.#emit("unmatchedFace", message.lost ?? []);
        return this.#playout.clear();
      case "marker":
        return this.#addMarker(message.kind, message.text);
      case "status":
        return this.#setState(message.state);
      case "event":
        return this.#emitUtteranceEvent({ kind: message.kind, id: message.id, message: message.message });
      case "error":
        return this.#emit("error", message.message);
      case "closed":
        for (const id of this.#resolversById.keys()) {
          if (!this.#unsentRequests.has(id)) this.#emitUtteranceEvent({ kind: "lost", id });
        }
        // The server replays a caption that is still in effect after a reconnection.
        if (this.#hasCaption) this.#addMarker("caption", "");
        this.#setFailure(message.failure);
        return this.#setState(message.wasRejected ? "refused" : "connecting");
    }
  }

  /** @type {(kind: string, text: string) => void} */
  #addMarker(kind, text) {
    if (kind === "caption") this.#hasCaption = text !== "";
    // The timeout covers a marker that is replayed on joining, which no frame may follow.
    this.#markers.push({ kind, text, dueTime: getTimeSeconds() + MARKER_TIMEOUT_SECONDS, hasFrame: false });
    this.#markers.splice(0, this.#markers.length - MAX_PENDING_MARKERS);
  }

  /** @param {Failure | null} failure */
  #setFailure(failure) {
    if (failure?.message !== this.failure?.message) this.#emit("failure", (this.failure = failure));
  }

  /** @param {UtteranceEvent} event */
  #emitUtteranceEvent(event) {
    if (TERMINAL_EVENT_KINDS.includes(event.kind)) {
      this.#resolversById.get(event.id)?.(event);
      this.#resolversById.delete(event.id);
      this.#unsentRequests.delete(event.id);
    }
    this.#emit("utterance", event);
  }

  /** @param {State} state */
  #setState(state) {
    if (state !== this.state) this.#emit("state", (this.state = state));
  }

  /** @type {<Name extends keyof Events>(name: Name, value: Events[Name]) => void} */
  #emit(name, value) {
    for (const listener of this.#listeners[name] ?? []) listener(value);
  }
}
