// Converts between a three.js model and the protocol's skeleton, skin and frames.
import { AnimationMixer, LoopOnce, Matrix4, Quaternion, Vector3 } from "three";
import { sampleClip } from "../core/clip.js";
import { decimateFaceMesh, needsFaceMesh, selectFaceNames } from "../core/face.js";
import { findJoints, findNearestJointIndex } from "../core/joints.js";
import { addSkinMesh, decimateSkin } from "../core/skin.js";

/**
 * @typedef {import("three").Object3D} Object3D
 * @typedef {import("three").Mesh} Mesh
 * @typedef {import("three").SkinnedMesh} SkinnedMesh
 * @typedef {import("@pixiv/three-vrm").VRM} VRM
 */

const isSkinned = (/** @type {Object3D} */ node) => "isSkinnedMesh" in node;

/** Returns a function that restores the current positions and rotations of `nodes`. */
function savePose(/** @type {Object3D[]} */ nodes) {
  const saved = nodes.map((node) => ({ node, position: node.position.clone(), rotation: node.quaternion.clone() }));
  return () => {
    for (const { node, position, rotation } of saved) {
      node.position.copy(position);
      node.quaternion.copy(rotation);
    }
  };
}

/**
 * Sets the expression `name` of `vrm` to `weight` or, if it has none, the morph targets of that name on `meshes`.
 * @type {(meshes: Mesh[], vrm: VRM | null | undefined, name: string, weight: number) => void}
 */
export function setFaceWeight(meshes, vrm, name, weight) {
  const expressions = vrm?.expressionManager;
  if (expressions?.getExpression(name)?.binds.length) return expressions.setValue(name, weight);
  for (const { morphTargetDictionary: targets, morphTargetInfluences: influences } of meshes) {
    if (targets && influences && Object.hasOwn(targets, name)) influences[targets[name]] = weight;
  }
}

/** Builds a model's declaration for the hello, and applies frames to the model. */
export class Character {
  /** @type {Mesh[]} */
  #meshes = [];
  #vrm;
  #restoreRestPose;
  #hipsPosition = new Vector3();

  /** @param {Object3D | VRM} model In its rest pose. */
  constructor(model) {
    this.#vrm = "humanoid" in model ? model : null;
    this.root = "humanoid" in model ? model.scene : model;
    // Otherwise vrm.update() would restore the normalized rig's T-pose.
    if (this.#vrm) this.#vrm.humanoid.autoUpdateHumanBones = false;
    this.root.updateWorldMatrix(true, false);
    this.root.updateMatrixWorld(true);
    this.root.traverse((node) => "isMesh" in node && this.#meshes.push(/** @type {Mesh} */ (node)));
    const humanBones = Object.entries(this.#vrm?.humanoid.rawHumanBones ?? {});
    const boneNames = new Map(humanBones.map(([name, bone]) => [bone.node, name]));
    /** Index 0 is the model's root node, which is never animated. */
    this.joints = this.#findJoints([...boneNames.keys()]);
    this.#restoreRestPose = savePose(this.joints.slice(1));
    const worldToRoot = this.root.matrixWorld.clone().invert();
    const morphNames = this.#meshes.flatMap((mesh) => Object.keys(mesh.morphTargetDictionary ?? {}));
    const expressions = this.#vrm?.expressionManager?.expressions.filter(({ binds }) => binds.length) ?? [];
    /** The `skeleton`, `skin`, `face` and `face_mesh` of a receiver's hello. */
    this.declaration = {
      skeleton: this.#describeJoints(worldToRoot, boneNames),
      skin: this.#describeSkin(worldToRoot),
      face: selectFaceNames([...morphNames, ...expressions.map((expression) => expression.expressionName)]),
      face_mesh: needsFaceMesh(morphNames) ? this.#describeFaceMesh(worldToRoot, morphNames) : undefined,
    };
  }

  /**
   * Sets the local rotations, the position of the hips, and the blend shape weights named by `faceNames`.
   * @param {import("../core/protocol.js").Frame} frame
   * @param {number} hipsIndex The joint that `frame.root` positions; -1 to ignore `frame.root`.
   * @param {string[]} faceNames
   */
  applyPose({ rotations, root, face }, hipsIndex, faceNames) {
    for (let joint = 1; joint < this.joints.length; joint++)
      this.joints[joint].quaternion.fromArray(rotations, 4 * joint);
    const parent = hipsIndex > 0 && this.joints[hipsIndex].parent;
    if (parent)
      this.joints[hipsIndex].position.copy(
        parent.worldToLocal(this.root.localToWorld(this.#hipsPosition.fromArray(root))),
      );
    faceNames.forEach((name, index) => setFaceWeight(this.#meshes, this.#vrm, name, face[index] ?? 0));
  }

  /**
   * Returns the frames of `clip`, and leaves the model as it was. Joints that it does not animate are at rest.
   * @param {import("three").AnimationClip} clip
   * @param {number} hipsIndex The joint whose position is each frame's `root`; -1 for no `root`.
   */
  sampleAnimation(clip, hipsIndex) {
    const { root, joints } = this;
    const restoreDisplayedPose = savePose(joints);
    this.#restoreRestPose();
    const mixer = new AnimationMixer(root);
    const action = mixer.clipAction(clip).setLoop(LoopOnce, 1).play();
    action.clampWhenFinished = true;
    const frames = sampleClip(clip.duration, (seconds) => {
      mixer.update(seconds - mixer.time);
      const hips = hipsIndex < 0 ? undefined : root.worldToLocal(joints[hipsIndex].getWorldPosition(new Vector3()));
      const rotations = joints.map((joint) => (joint === root ? [0, 0, 0, 1] : joint.quaternion.toArray()));
      return { rotations, root: hips?.toArray() };
    });
    action.stop();
    restoreDisplayedPose();
    return frames;
  }

  /** @param {Object3D[]} humanoidNodes */
  #findJoints(humanoidNodes) {
    const skinnedMeshes = /** @type {SkinnedMesh[]} */ (this.#meshes.filter(isSkinned));
    const bones = new Set([...humanoidNodes, ...skinnedMeshes.flatMap((mesh) => mesh.skeleton.bones)]);
    /** @type {Object3D[]} */
    const nodes = [];
    this.root.traverse((node) => nodes.push(node));
    return findJoints(nodes, bones, (node) => "isMesh" in node);
  }

  /** @type {(worldToRoot: Matrix4, boneNames: Map<Object3D, string>) => object[]} */
  #describeJoints(worldToRoot, boneNames) {
    const transforms = this.joints.map((joint) => {
      const [position, rotation] = [new Vector3(), new Quaternion()];
      new Matrix4().multiplyMatrices(worldToRoot, joint.matrixWorld).decompose(position, rotation, new Vector3());
      return { position, rotation };
    });
    return this.joints.map((joint, index) => {
      const parent = this.joints.indexOf(/** @type {Object3D} */ (joint.parent));
      const parentTransform = transforms[Math.max(parent, 0)];
      const rootToParent = parentTransform.rotation.clone().invert();
      return {
        name: joint.userData.name ?? joint.name, // the loader strips dots and colons from `name`
        parent,
        offset: transforms[index].position
          .clone()
          .sub(parentTransform.position)
          .applyQuaternion(rootToParent)
          .toArray(),
        rotation: rootToParent.multiply(transforms[index].rotation).toArray(),
        bone: boneNames.get(joint),
      };
    });
  }

  /** @param {Matrix4} worldToRoot */
  #describeSkin(worldToRoot) {
    /** @type {import("../core/skin.js").Skin} */
    const skin = { vertices: [], triangles: [], joints: [], weights: [] };
    const point = new Vector3();
    for (const mesh of this.#meshes) {
      const { index, attributes } = mesh.geometry;
      const bones = isSkinned(mesh) ? /** @type {SkinnedMesh} */ (mesh).skeleton.bones : null;
      const joints = (bones ?? [mesh]).map((bone) => findNearestJointIndex(this.joints, bone));
      if (!bones && joints[0] === 0) continue;
      const meshToRoot = new Matrix4().multiplyMatrices(worldToRoot, mesh.matrixWorld);
      addSkinMesh(
        skin,
        index?.array ?? [...Array(attributes.position.count).keys()],
        (vertex) => mesh.getVertexPosition(vertex, point).applyMatrix4(meshToRoot).toArray(),
        (vertex, slot) =>
          bones
            ? [joints[attributes.skinIndex.getComponent(vertex, slot)], attributes.skinWeight.getComponent(vertex, slot)]
            : [joints[0], slot ? 0 : 1],
      );
    }
    return skin.vertices.length ? decimateSkin(skin) : undefined;
  }

  /**
   * Returns the morph targets' displacements in the rest pose.
   * @type {(worldToRoot: Matrix4, morphNames: string[]) => import("../core/face.js").FaceMesh}
   */
  #describeFaceMesh(worldToRoot, morphNames) {
    /** @type {number[][]} */
    const vertices = [];
    /** @type {Map<string, import("../core/face.js").BlendShape>} */
    const shapes = new Map();
    for (const name of selectFaceNames(morphNames)) shapes.set(name, { indices: [], deltas: [] });
    const point = new Vector3();
    for (const mesh of this.#meshes) {
      const { morphTargetDictionary: targets, morphTargetInfluences: influences, geometry } = mesh;
      if (!targets || !influences || !geometry.morphAttributes.position) continue;
      const meshToRoot = new Matrix4().multiplyMatrices(worldToRoot, mesh.matrixWorld);
      const getPosition = (/** @type {number} */ vertex) =>
        mesh.getVertexPosition(vertex, point).applyMatrix4(meshToRoot).toArray();
      const savedInfluences = [...influences];
      influences.fill(0);
      const usedVertices = [...new Set(geometry.index?.array ?? Array(geometry.attributes.position.count).keys())];
      const skinIndices = usedVertices.map((vertex) => vertices.push(getPosition(vertex)) - 1);
      for (const [name, target] of Object.entries(targets)) {
        const [shape, morph] = [shapes.get(name), geometry.morphAttributes.position[target]];
        influences[target] = 1;
        usedVertices.forEach((vertex, order) => {
          if (!shape || !point.fromBufferAttribute(morph, vertex).lengthSq()) return;
          shape.indices.push(skinIndices[order]);
          shape.deltas.push(getPosition(vertex).map((value, axis) => value - vertices[skinIndices[order]][axis]));
        });
        influences[target] = 0;
      }
      Object.assign(influences, savedInfluences);
    }
    return decimateFaceMesh({ vertices, shapes: Object.fromEntries(shapes) });
  }
}
