// Reduces a character's combined meshes to a size that fits in a hello.

const MAX_VERTICES = 50_000;
// Grid cell sizes, as fractions of the body size. The smallest only welds seams.
const WELD_CELL_FRACTION = 1e-5;
const MIN_DECIMATION_CELL_FRACTION = 1 / 1000;

/**
 * @typedef {object} Skin
 * @property {number[][]} vertices In the rest pose.
 * @property {number[][]} triangles
 * @property {number[][]} joints
 * @property {number[][]} weights
 */

/**
 * Appends a mesh to `skin`. Primitives may use a common buffer, so only the vertices in `corners` are added.
 * @param {Skin} skin
 * @param {ArrayLike<number>} corners Three vertex indices for each triangle.
 * @param {(vertex: number) => number[]} getPosition
 * @param {(vertex: number, slot: number) => number[]} getInfluence The joint index and weight in `slot` 0 to 3.
 */
export function addSkinMesh(skin, corners, getPosition, getInfluence) {
  /** @type {Map<number, number>} */
  const skinIndexByVertex = new Map();
  const addVertex = (/** @type {number} */ vertex) => {
    if (!skinIndexByVertex.has(vertex)) {
      const slots = [0, 1, 2, 3].map((slot) => getInfluence(vertex, slot));
      const influences = slots.filter(([, weight], slot) => slot === 0 || weight > 0);
      skin.joints.push(influences.map(([joint]) => joint));
      skin.weights.push(influences.map(([, weight]) => weight));
      skinIndexByVertex.set(vertex, skin.vertices.push(getPosition(vertex)) - 1);
    }
    return /** @type {number} */ (skinIndexByVertex.get(vertex));
  };
  for (let start = 0; start + 2 < corners.length; start += 3)
    skin.triangles.push([0, 1, 2].map((corner) => addVertex(corners[start + corner])));
}

/**
 * Decimates by vertex clustering, on the finest grid that leaves at most MAX_VERTICES.
 * @param {Skin} skin
 * @returns {Skin}
 */
export function decimateSkin({ vertices, triangles, joints, weights }) {
  const bodySize = vertices.reduce((maximum, vertex) => Math.max(maximum, ...vertex.map(Math.abs)), 0);
  for (
    let cellFraction = WELD_CELL_FRACTION;
    ;
    cellFraction = Math.max(cellFraction * 1.3, MIN_DECIMATION_CELL_FRACTION)
  ) {
    /** @type {Map<string, number>} */
    const indexByCell = new Map();
    /** @type {number[]} */
    const retainedIndices = [];
    const remappedIndices = vertices.map((vertex, index) => {
      const key = vertex.map((value) => Math.floor(value / (cellFraction * bodySize))).join();
      if (!indexByCell.has(key)) indexByCell.set(key, retainedIndices.push(index) - 1);
      return /** @type {number} */ (indexByCell.get(key));
    });
    if (retainedIndices.length > MAX_VERTICES) continue;
    const remappedTriangles = triangles.map((triangle) => triangle.map((index) => remappedIndices[index]));
    const validTriangles = remappedTriangles.filter(([a, b, c]) => a !== b && b !== c && c !== a);
    return {
      vertices: retainedIndices.map((index) => vertices[index].map((value) => Number(value.toPrecision(6)))),
      triangles: [...new Map(validTriangles.map((triangle) => [[...triangle].sort().join(), triangle])).values()],
      joints: retainedIndices.map((index) => joints[index]),
      weights: retainedIndices.map((index) => weights[index].map((weight) => Number(weight.toFixed(3)))),
    };
  }
}
