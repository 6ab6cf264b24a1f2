// A playout buffer that removes jitter. Times are in seconds on the caller's clock.

/** @typedef {import("./protocol.js").Frame} Frame */

const MAX_FRAMES = 16;
const OFFSET_SMOOTHING_FACTOR = 0.05;
const CLOCK_JUMP_SECONDS = 0.25;

/** Buffers recent frames and interpolates them at any display rate. */
export class Playout {
  /** @type {{dueTime: number, frame: Frame}[]} */
  #frames = [];
  #clockOffset = Infinity;

  /** Discards the buffered frames. */
  clear() {
    this.#frames = [];
  }

  /**
   * Buffers `frame`, which arrived at `now`.
   * @param {Frame} frame
   * @param {number} now
   * @returns {number} Its due time: the estimated arrival time without jitter.
   */
  add(frame, now) {
    const transitTime = now - frame.time;
    const drift = transitTime - this.#clockOffset;
    this.#clockOffset =
      Math.abs(drift) < CLOCK_JUMP_SECONDS ? this.#clockOffset + drift * OFFSET_SMOOTHING_FACTOR : transitTime;
    const dueTime = Math.max(frame.time + this.#clockOffset, this.#frames.at(-1)?.dueTime ?? -Infinity);
    if (this.#frames.push({ dueTime, frame }) > MAX_FRAMES) this.#frames.shift();
    return dueTime;
  }

  /**
   * Returns the frame interpolated at `timestamp`, clamped to the buffered range, or null if the buffer is empty.
   * @param {number} timestamp
   * @returns {Frame | null}
   */
  sample(timestamp) {
    const nextIndex = this.#frames.findIndex(({ dueTime }) => dueTime > timestamp);
    if (nextIndex <= 0) return this.#frames.at(nextIndex)?.frame ?? null;
    const [start, end] = this.#frames.slice(nextIndex - 1);
    return interpolateFrames(start.frame, end.frame, (timestamp - start.dueTime) / (end.dueTime - start.dueTime));
  }
}

/** @type {(start: Frame, end: Frame, fraction: number) => Frame} */
function interpolateFrames(start, end, fraction) {
  if (start.rotations.length !== end.rotations.length || start.face.length !== end.face.length) return end;
  /** @type {(a: Float32Array, b: Float32Array) => Float32Array} */
  const lerp = (a, b) => a.map((value, i) => value + (b[i] - value) * fraction);
  // Adjacent frames differ so little that a normalized lerp approximates slerp.
  const [a, b, rotations] = [start.rotations, end.rotations, new Float32Array(end.rotations.length)];
  for (let i = 0; i < a.length; i += 4) {
    const dotProduct = a[i] * b[i] + a[i + 1] * b[i + 1] + a[i + 2] * b[i + 2] + a[i + 3] * b[i + 3];
    const endWeight = dotProduct < 0 ? -fraction : fraction;
    for (let k = i; k < i + 4; k++) rotations[k] = a[k] * (1 - fraction) + b[k] * endWeight;
    const norm = Math.hypot(rotations[i], rotations[i + 1], rotations[i + 2], rotations[i + 3]);
    for (let k = i; k < i + 4; k++) rotations[k] /= norm;
  }
  const time = start.time + (end.time - start.time) * fraction;
  return { ...end, time, rotations, root: lerp(start.root, end.root), face: lerp(start.face, end.face) };
}
