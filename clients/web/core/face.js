// Builds the `face_mesh` of a hello, from which the server identifies blend shapes, and reports unmatched curves.

const MAX_FACE_NAMES = 256;
const MAX_VERTICES = 4000;
const MAX_DELTAS = 60000; // About 2 MB of JSON.
const MAX_LISTED_NAMES = 8;
const NOISE_FRACTION = 0.02; // Of a shape's largest displacement.

/**
 * @typedef {{indices: number[], deltas: number[][]}} BlendShape
 * @typedef {{vertices: number[][], shapes: Record<string, BlendShape>}} FaceMesh
 */

/** Returns the distinct `names` that a hello can declare: the last 256. */
export const selectFaceNames = (/** @type {string[]} */ names) => [...new Set(names)].slice(-MAX_FACE_NAMES);

/** Returns whether the server needs the geometry of the morph targets `names`: not if they are ARKit's. */
export const needsFaceMesh = (/** @type {string[]} */ names) =>
  names.length > 0 && !names.some((name) => /brow_?inner_?up/i.test(name));

const roundVector = (/** @type {number[]} */ vector, /** @type {number} */ digits) =>
  vector.map((value) => Number(value.toPrecision(digits)));

/**
 * Returns `mesh` with only vertices that a shape moves, subsampled to a size that a hello can carry.
 * @param {FaceMesh} mesh
 * @returns {FaceMesh}
 */
export function decimateFaceMesh({ vertices, shapes }) {
  const movedRows = Object.entries(shapes).map(([name, { indices, deltas }]) => {
    const lengths = deltas.map((delta) => Math.hypot(...delta));
    const threshold = NOISE_FRACTION * lengths.reduce((a, b) => Math.max(a, b), 0);
    const rows = indices.map((index, row) => ({ index, delta: deltas[row] }));
    return { name, rows: rows.filter((_, row) => lengths[row] > threshold) };
  });
  const movedIndices = movedRows.flatMap(({ rows }) => rows.map(({ index }) => index));
  const uniqueIndices = [...new Set(movedIndices)];
  const fraction = Math.min(1, MAX_VERTICES / uniqueIndices.length, MAX_DELTAS / movedIndices.length);
  // The golden ratio's multiples are evenly spread, and do not alias with the rows of a regular mesh.
  const sampledIndices = uniqueIndices.filter((_, order) => (order * 0.6180339887) % 1 < fraction);
  const newIndices = new Map(sampledIndices.map((index, newIndex) => [index, newIndex]));
  const sampledShapes = movedRows.map(({ name, rows }) => {
    const sampledRows = rows.filter(({ index }) => newIndices.has(index));
    const indices = sampledRows.map(({ index }) => newIndices.get(index));
    return [name, { indices, deltas: sampledRows.map(({ delta }) => roundVector(delta, 3)) }];
  });
  return {
    vertices: sampledIndices.map((index) => roundVector(vertices[index], 6)),
    shapes: Object.fromEntries(sampledShapes),
  };
}

/**
 * Returns a notice that lists the first of `names`, the face curves that an avatar cannot show; "" for none.
 * @param {string[]} names
 */
export function formatUnmatchedFace(names) {
  const remainder = names.length > MAX_LISTED_NAMES ? ` and ${names.length - MAX_LISTED_NAMES} more` : "";
  return names.length ? `Face curves with no match: ${names.slice(0, MAX_LISTED_NAMES).join(", ")}${remainder}` : "";
}
