// Converts between a Babylon.js model and the protocol's skeleton, skin and frames.
import { Matrix, Quaternion, Vector3 } from "@babylonjs/core/Maths/math.vector.js";
import { sampleClip } from "../core/clip.js";
import { decimateFaceMesh, needsFaceMesh, selectFaceNames } from "../core/face.js";
import { findJoints, findNearestJointIndex } from "../core/joints.js";
import { addSkinMesh, decimateSkin } from "../core/skin.js";

/**
 * @typedef {import("@babylonjs/core").AbstractMesh} Mesh
 * @typedef {import("@babylonjs/core").MorphTarget} MorphTarget
 * @typedef {import("@babylonjs/core").TransformNode} Node
 * @typedef {{position: Vector3, rotationQuaternion: Quaternion, scaling: Vector3}} LocalTransform
 */

/** @type {(node: Node) => boolean} Whether the axes of the node's children are the protocol's. */
const isRightHanded = (node) =>
  node.computeWorldMatrix(true).determinant() > 0 === node.getScene().useRightHandedSystem;

/** @type {(mesh: Mesh) => MorphTarget[]} */
const getMorphTargets = ({ morphTargetManager: manager }) =>
  manager ? Array.from({ length: manager.numTargets }, (_, index) => manager.getTarget(index)) : [];

/** Builds a model's declaration for the hello, and applies frames to the model. */
export class BabylonCharacter {
  #root;
  #meshes;
  #morphTargetsByName;
  /** @type {LocalTransform[]} */
  #restTransforms;

  /** @param {Node} model In its rest pose. */
  constructor(model) {
    // In a left-handed scene, the glTF loader keeps the file's axes below a mirrored `__root__`.
    this.#root = [model, ...model.getChildTransformNodes()].find(isRightHanded) ?? model;
    this.#meshes = this.#root.getChildMeshes().filter((mesh) => mesh.getTotalVertices());
    const nodes = [this.#root, ...this.#root.getChildTransformNodes()];
    const bones = this.#meshes.flatMap((mesh) => mesh.skeleton?.bones.map((bone) => bone.getTransformNode()) ?? []);
    if (!isRightHanded(this.#root) || nodes.length === 1 || bones.includes(null)) {
      throw new Error(`model is the node "${model.name}"; expected the glTF loader's "__root__", or its ancestor`);
    }
    for (const node of nodes) node.computeWorldMatrix(true);
    for (const mesh of this.#meshes) mesh.skeleton?.prepare(true);
    /** Index 0 is the model's root node, which is never animated. */
    this.joints = findJoints(nodes, new Set(/** @type {Node[]} */ (bones)), (node) => "getTotalVertices" in node);
    this.#restTransforms = this.joints.map(({ position, rotationQuaternion, rotation, scaling }, index) => ({
      position: position.clone(),
      rotationQuaternion: index ? (rotationQuaternion?.clone() ?? rotation.toQuaternion()) : Quaternion.Identity(),
      scaling: scaling.clone(),
    }));
    this.#morphTargetsByName = Map.groupBy(this.#meshes.flatMap(getMorphTargets), ({ name }) => name);
    const face = selectFaceNames([...this.#morphTargetsByName.keys()]);
    /** The `skeleton`, `skin`, `face` and `face_mesh` of a receiver's hello. */
    this.declaration = {
      skeleton: this.#describeJoints(),
      skin: this.#describeSkin(),
      face,
      face_mesh: needsFaceMesh(face) ? this.#describeFaceMesh(face) : undefined,
    };
  }

  /**
   * Sets the local rotations, the position of the hips, and the morph target influences named by `faceNames`.
   * @param {import("../core/protocol.js").Frame} frame
   * @param {number} hipsIndex The joint that `frame.root` positions; -1 to ignore `frame.root`.
   * @param {string[]} faceNames
   */
  applyPose({ rotations, root, face }, hipsIndex, faceNames) {
    for (let joint = 1; joint < this.joints.length; joint++)
      Quaternion.FromArrayToRef(rotations, 4 * joint, (this.joints[joint].rotationQuaternion ??= new Quaternion()));
    if (hipsIndex > 0) {
      const hips = this.joints[hipsIndex];
      const rootToParent = this.#computeMatrixToRoot(/** @type {Node} */ (hips.parent)).invert();
      Vector3.TransformCoordinatesToRef(Vector3.FromArray(root), rootToParent, hips.position);
    }
    faceNames.forEach((name, index) => {
      for (const target of this.#morphTargetsByName.get(name) ?? []) target.influence = face[index] ?? 0;
    });
  }

  /**
   * Returns the frames of `group` without changing the scene. Joints that it does not animate are at rest.
   * @param {import("@babylonjs/core").AnimationGroup} group
   * @param {number} hipsIndex The joint whose position is each frame's `root`; -1 for no `root`.
   */
  sampleAnimation(group, hipsIndex) {
    const transforms = new Map(this.joints.map((joint, index) => [joint, { ...this.#restTransforms[index] }]));
    const tracks = group.targetedAnimations.filter(({ target }) => target !== this.#root && transforms.has(target));
    if (!tracks.length) throw new Error(`group is "${group.name}"; expected an animation of this model's joints`);
    const { framePerSecond } = tracks[0].animation;
    return sampleClip((group.to - group.from) / framePerSecond, (seconds) => {
      for (const { target, animation } of tracks) {
        const value = animation.evaluate(group.from + seconds * framePerSecond);
        Object.assign(/** @type {object} */ (transforms.get(target)), { [animation.targetProperty]: value });
      }
      const getTransform = (/** @type {Node} */ joint) => /** @type {LocalTransform} */ (transforms.get(joint));
      const hips = hipsIndex < 0 ? undefined : this.#computeMatrixToRoot(this.joints[hipsIndex], getTransform);
      return {
        rotations: this.joints.map((joint) => getTransform(joint).rotationQuaternion.asArray()),
        root: hips?.getTranslation().asArray(),
      };
    });
  }

  /**
   * Returns the matrix from the space of `joint` to the root's, with the local transforms from `getTransform`.
   * @type {(joint: Node, getTransform?: (joint: Node) => LocalTransform) => Matrix}
   */
  #computeMatrixToRoot(joint, getTransform = (/** @type {Node} */ node) => /** @type {LocalTransform} */ (node)) {
    if (joint === this.#root) return Matrix.Identity();
    const { scaling, rotationQuaternion, position } = getTransform(joint);
    const parentToRoot = this.#computeMatrixToRoot(/** @type {Node} */ (joint.parent), getTransform);
    return Matrix.Compose(scaling, rotationQuaternion, position).multiply(parentToRoot);
  }

  #describeJoints() {
    const transforms = this.joints.map((joint) => {
      const [position, rotation] = [new Vector3(), new Quaternion()];
      const matrix = this.#computeMatrixToRoot(joint, (node) => this.#restTransforms[this.joints.indexOf(node)]);
      matrix.decompose(undefined, rotation, position);
      return { position, rotation };
    });
    return this.joints.map((joint, index) => {
      const parent = this.joints.indexOf(/** @type {Node} */ (joint.parent));
      const [{ position, rotation }, parentTransform] = [transforms[index], transforms[Math.max(parent, 0)]];
      const rootToParent = parentTransform.rotation.conjugate();
      const offset = position.subtract(parentTransform.position).applyRotationQuaternion(rootToParent).asArray();
      return { name: joint.name, parent, offset, rotation: rootToParent.multiply(rotation).asArray() };
    });
  }

  /**
   * Returns a function that gives a vertex of `mesh` in the root's space, after skinning the flat `positions`.
   * @type {(mesh: Mesh, positions?: ArrayLike<number> | null) => (vertex: number) => number[]}
   */
  #createPositionReader(mesh, positions) {
    const skinnedPositions = mesh.getPositionData(true, false, positions ? Float32Array.from(positions) : null) ?? [];
    const meshToRoot = mesh.getWorldMatrix().multiply(Matrix.Invert(this.#root.getWorldMatrix()));
    return (vertex) =>
      Vector3.TransformCoordinates(Vector3.FromArray(skinnedPositions, 3 * vertex), meshToRoot).asArray();
  }

  #describeSkin() {
    /** @type {import("../core/skin.js").Skin} */
    const skin = { vertices: [], triangles: [], joints: [], weights: [] };
    for (const mesh of this.#meshes) {
      const rigidJoint = findNearestJointIndex(this.joints, mesh);
      if (!mesh.skeleton && rigidJoint === 0) continue;
      const jointByBoneIndex = new Map(
        mesh.skeleton?.bones.map((bone) => [
          bone.getIndex(),
          findNearestJointIndex(this.joints, bone.getTransformNode()),
        ]),
      );
      const [boneIndices, weights] = ["matricesIndices", "matricesWeights"].map((kind) => mesh.getVerticesData(kind));
      const indices = mesh.getIndices();
      const corners = indices?.length ? indices : [...Array(mesh.getTotalVertices()).keys()];
      addSkinMesh(skin, corners, this.#createPositionReader(mesh), (vertex, slot) =>
        mesh.skeleton && boneIndices && weights
          ? [jointByBoneIndex.get(boneIndices[4 * vertex + slot]) ?? 0, weights[4 * vertex + slot]]
          : [rigidJoint, slot ? 0 : 1],
      );
    }
    return skin.vertices.length ? decimateSkin(skin) : undefined;
  }

  /** @param {string[]} faceNames */
  #describeFaceMesh(faceNames) {
    /** @type {number[][]} */
    const vertices = [];
    /** @type {Map<string, import("../core/face.js").BlendShape>} */
    const shapes = new Map(faceNames.map((name) => [name, { indices: [], deltas: [] }]));
    for (const mesh of this.#meshes.filter(({ morphTargetManager }) => morphTargetManager)) {
      const [getPosition, basePositions] = [this.#createPositionReader(mesh), mesh.getVerticesData("position") ?? []];
      const indices = mesh.getIndices();
      const usedVertices = [...new Set(indices?.length ? indices : Array(mesh.getTotalVertices()).keys())];
      const faceIndices = usedVertices.map((vertex) => vertices.push(getPosition(vertex)) - 1);
      for (const target of getMorphTargets(mesh)) {
        const [shape, positions] = [shapes.get(target.name), target.getPositions()];
        if (!shape || !positions) continue;
        const getMorphedPosition = this.#createPositionReader(mesh, positions);
        usedVertices.forEach((vertex, order) => {
          if ([0, 1, 2].every((axis) => positions[3 * vertex + axis] === basePositions[3 * vertex + axis])) return;
          shape.indices.push(faceIndices[order]);
          shape.deltas.push(getMorphedPosition(vertex).map((value, axis) => value - vertices[faceIndices[order]][axis]));
        });
      }
    }
    return decimateFaceMesh({ vertices, shapes: Object.fromEntries(shapes) });
  }
}
