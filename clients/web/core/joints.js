// Selects the nodes of a scene graph that a hello declares as joints. A node needs only a `parent`.

/**
 * Returns the root, the bones, their ancestors, and their children, which may mark fingertips. Without bones, returns
 * every node that is not a mesh.
 * @template {{parent: any}} Node
 * @param {Node[]} nodes The root, followed by its descendants with parents first.
 * @param {Set<Node>} bones
 * @param {(node: Node) => boolean} isMesh
 * @returns {Node[]} In the order of `nodes`.
 */
export function findJoints(nodes, bones, isMesh) {
  const joints = new Set([nodes[0]]);
  for (const node of nodes) {
    if (!bones.has(node) && (isMesh(node) || (bones.size && !bones.has(node.parent)))) continue;
    for (let ancestor = node; !joints.has(ancestor); ancestor = ancestor.parent) joints.add(ancestor);
  }
  return nodes.filter((node) => joints.has(node));
}

/**
 * Returns the index in `joints` of `node`, or of its nearest ancestor that is a joint, or 0.
 * @template {{parent: any}} Node
 * @param {Node[]} joints
 * @param {Node | null | undefined} node
 * @returns {number}
 */
export function findNearestJointIndex(joints, node) {
  const index = node ? joints.indexOf(node) : 0;
  return node && index < 0 ? findNearestJointIndex(joints, node.parent) : index;
}
