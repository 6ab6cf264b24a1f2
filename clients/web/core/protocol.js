// Version 1 of the WebSocket protocol.
export const VERSION = 1;
const STATES = /** @type {const} */ (["waiting", "live", "stalled", "resting", "resuming"]);
const FRAME_KIND = 2;
const HEADER_BYTES = 20;

/**
 * @typedef {object} Frame
 * @property {typeof STATES[number]} state
 * @property {number} time Seconds on the source's clock.
 * @property {number} latencyMs Time spent in the server.
 * @property {Float32Array} root The position of the hips: x, y, z.
 * @property {Float32Array} rotations Local, xyzw for each joint.
 * @property {Float32Array} face Blend shape weights.
 */

/**
 * Decodes a binary output frame. Its arrays are views of `buffer`.
 * @param {ArrayBuffer} buffer
 * @returns {Frame | null} null if `buffer` is not a valid frame.
 */
export function decodeFrame(buffer) {
  if (buffer.byteLength < HEADER_BYTES) return null;
  const header = new DataView(buffer);
  const state = STATES[header.getUint8(1)];
  const faceStart = 3 + 4 * header.getUint16(2, true);
  const expectedBytes = HEADER_BYTES + 4 * (faceStart + header.getUint16(4, true));
  if (header.getUint8(0) !== FRAME_KIND || !state || buffer.byteLength !== expectedBytes) return null;
  const values = new Float32Array(buffer, HEADER_BYTES);
  return {
    state,
    time: header.getFloat64(8, true),
    latencyMs: header.getFloat32(16, true),
    root: values.subarray(0, 3),
    rotations: values.subarray(3, faceStart),
    face: values.subarray(faceStart),
  };
}
