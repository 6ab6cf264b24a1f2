// A model that is posed by a server's frames.
import { Box3, Group, Quaternion, Sphere, Vector3 } from "three";
import { setFaceWeight } from "../../three/character.js";
import { SkeletonPose } from "./skeleton.js";

const MAX_SAMPLES_PER_MESH = 4000;
const MAX_PHYSICS_STEP_SECONDS = 0.05;
const HAND_RADIUS_MARGIN = 1.15; // Covers a thumb that moves away from its rest position.

/** Binds a model to a skeleton. `object` is Y up and faces +Z, in the file's units. */
export class Figure {
  object = new Group();
  /** Whether a frame has replaced the rest pose. */
  isPosed = false;
  #model;
  #meshes = [];
  #faceNames = [];
  #joints;
  /** Spheres that contain the head and each hand, each in the frame of its `node`. */
  #bounds;

  /**
   * @param {import("./model.js").Model} model
   * @param {object[]} skeleton The joints of an `avatar` message.
   * @param {import("three").Object3D[]} [joints] The model's node for each joint; matched by name if omitted.
   */
  constructor(model, skeleton, joints = matchJoints(model, skeleton)) {
    [this.#model, this.#joints] = [model, joints];
    this.pose = new SkeletonPose(skeleton);
    this.object.quaternion.copy(this.pose.upright);
    this.object.add(model.root);
    model.root.traverseVisible((node) => node.isMesh && this.#meshes.push(node));
    if (model.vrm) model.vrm.humanoid.autoUpdateHumanBones = false; // It would restore the T-pose.
    this.object.updateMatrixWorld();
    for (const [index, joint] of joints.entries()) {
      joint.position.copy(this.pose.nodes[index].position).divide(joint.parent.getWorldScale(new Vector3()));
    }
    this.#copyPose();
    this.#bounds = this.#measureBounds();
    const [hips, shoulder] = ["hips", "leftUpperArm"].map((bone) => this.getPosition(bone));
    /** The left shoulder's position and the top of the head, relative to the hips, in the rest pose. */
    this.shoulderOffset = shoulder.sub(hips);
    this.headTop = Math.max(...this.getBounds("head").map(({ center, radius }) => center.y + radius)) - hips.y;
    model.vrm?.springBoneManager?.reset();
  }

  /** Poses the model, whose blend shapes `faceNames` take `frame.face`, and advances VRM physics by `seconds`. */
  applyFrame(frame, faceNames, seconds) {
    this.isPosed = true;
    this.pose.applyFrame(frame);
    this.#copyPose();
    if (faceNames !== this.#faceNames) this.#setFaceWeights(this.#faceNames, []);
    this.#setFaceWeights((this.#faceNames = faceNames), frame.face);
    this.#model.vrm?.update(Math.min(seconds, MAX_PHYSICS_STEP_SECONDS));
  }

  /** Returns the world position of the model's bone `name`. */
  getPosition(name) {
    return this.#getJoint(name).getWorldPosition(new Vector3());
  }

  /** Returns world spheres that together contain `part`: "head", "leftHand" or "rightHand". */
  getBounds(part) {
    return this.#bounds[part].map((sphere) => sphere.clone().applyMatrix4(this.#getJoint(part).matrixWorld));
  }

  #getJoint(bone) {
    return this.#joints[this.pose.nodes.indexOf(this.pose.points[bone])];
  }

  #setFaceWeights(names, weights) {
    names.forEach((name, index) => setFaceWeight(this.#meshes, this.#model.vrm, name, weights[index] ?? 0));
  }

  #copyPose() {
    const [root, rootPose] = [this.#joints[0], this.pose.nodes[0]];
    this.#joints.forEach((joint, index) => joint.quaternion.copy(this.pose.nodes[index].quaternion));
    // The first joint's transform includes those of its ancestors.
    root.position.copy(root.parent.worldToLocal(this.object.localToWorld(rootPose.position.clone())));
    root.quaternion.premultiply(root.parent.getWorldQuaternion(new Quaternion()).invert().multiply(this.pose.upright));
    this.object.updateMatrixWorld();
  }

  #measureBounds() {
    const [partByNode, points] = [new Map(), { head: [], leftHand: [], rightHand: [] }];
    for (const part of Object.keys(points)) this.#getJoint(part).traverse((node) => partByNode.set(node, part));
    for (const mesh of this.#meshes) {
      const { position, skinIndex, skinWeight } = mesh.geometry.attributes;
      for (let vertex = 0; vertex < position.count; vertex += Math.ceil(position.count / MAX_SAMPLES_PER_MESH)) {
        const slot = mesh.isSkinnedMesh && [0, 1, 2, 3].find((slot) => skinWeight.getComponent(vertex, slot) >= 0.5);
        const owner = mesh.isSkinnedMesh ? mesh.skeleton.bones[skinIndex.getComponent(vertex, slot ?? 0)] : mesh;
        points[partByNode.get(owner)]?.push(mesh.localToWorld(mesh.getVertexPosition(vertex, new Vector3())));
      }
    }
    const entries = Object.entries(points).map(([part, vertices]) => {
      const spheres = part === "head" ? boundHead(vertices) : [new Sphere().setFromPoints(vertices)];
      if (!vertices.length) spheres.splice(0, Infinity, new Sphere(this.getPosition(part), this.pose.handLength));
      if (part !== "head") spheres[0].radius *= HAND_RADIUS_MARGIN;
      const worldToJoint = this.#getJoint(part).matrixWorld.clone().invert();
      return [part, spheres.map((sphere) => sphere.applyMatrix4(worldToJoint))];
    });
    return Object.fromEntries(entries);
  }
}

/** Returns the corners of the box around `vertices`, as spheres. One sphere would be far too large for tall ears. */
function boundHead(vertices) {
  const { min, max } = new Box3().setFromPoints(vertices);
  return [min.x, max.x].flatMap((x) =>
    [min.y, max.y].flatMap((y) => [min.z, max.z].map((z) => new Sphere(new Vector3(x, y, z), 0))),
  );
}

/** Returns the node of `model` for each joint of `skeleton`: the first unused one of its name below its parent's. */
function matchJoints(model, skeleton) {
  const joints = [];
  for (const { name, parent } of skeleton) {
    const candidates = [];
    (joints[parent] ?? model.root).traverse((node) => {
      if (model.getJointName(node) === name && !joints.includes(node)) candidates.push(node);
    });
    if (!candidates.length) throw new Error(`it has no joint ${JSON.stringify(name)}, which the server's rig has`);
    joints.push(candidates.find((node) => node.isBone) ?? candidates[0]);
  }
  return joints;
}
