// Forward kinematics for the skeleton of an `avatar` message.
import { Matrix4, Object3D, Quaternion, Vector3 } from "three";

/** A server's skeleton and its current pose, in the rig's own units and axes. */
export class SkeletonPose {
  /** A node for each joint. */
  nodes;
  /** Nodes by VRM 1.0 bone name, and fingertips by names such as "leftIndexTip". */
  points = {};

  /** @param {object[]} skeleton The joints of an `avatar` message. */
  constructor(skeleton) {
    this.skeleton = skeleton;
    this.nodes = skeleton.map(() => new Object3D());
    skeleton.forEach(({ parent, offset, rotation = [0, 0, 0, 1], bone, tip }, index) => {
      const node = this.nodes[index];
      node.position.fromArray(offset);
      node.quaternion.fromArray(rotation);
      this.nodes[parent]?.add(node);
      if (bone) this.points[bone] = node;
      if (!bone || !tip) return;
      const tipNode = (this.points[bone.replace(/[A-Z][a-z]+$/, "Tip")] = new Object3D());
      node.add(tipNode);
      tipNode.position.fromArray(tip);
    });
    this.nodes[0].updateMatrixWorld();
    this.armLength = this.#measureChain(["leftUpperArm", "leftLowerArm", "leftHand"]);
    const middleFinger = Object.keys(this.points).filter((name) => name.startsWith("leftMiddle"));
    this.handLength = this.#measureChain(["leftHand", ...middleFinger]) || 0.36 * this.armLength;
    /** The rotation from the rig's axes to Y up, facing +Z. */
    this.upright = this.#findUprightRotation();
  }

  /** Sets the pose to a frame's local `rotations`, with the hips at `root`. */
  applyFrame({ rotations, root }) {
    this.nodes.forEach((node, index) => node.quaternion.fromArray(rotations, 4 * index));
    this.nodes[0].updateMatrixWorld();
    this.nodes[0].position.add(new Vector3().fromArray(root)).sub(this.getPosition("hips"));
    this.nodes[0].updateMatrixWorld();
  }

  /** Returns the world position of the bone or fingertip `name`. */
  getPosition(name) {
    return new Vector3().setFromMatrixPosition(this.points[name].matrixWorld);
  }

  /** Returns the distance between the points `from` and `to`. */
  measureDistance(from, to) {
    return this.getPosition(from).distanceTo(this.getPosition(to));
  }

  #measureChain(names) {
    return names.slice(1).reduce((sum, name, index) => sum + this.measureDistance(names[index], name), 0);
  }

  #findUprightRotation() {
    const spine = this.getPosition("head").sub(this.getPosition("hips")).normalize();
    const nearestAxis = spine.clone().round();
    const up = nearestAxis.lengthSq() === 1 ? nearestAxis : spine;
    const left = this.getPosition("leftUpperArm").sub(this.getPosition("rightUpperArm")).projectOnPlane(up).normalize();
    return new Quaternion().setFromRotationMatrix(new Matrix4().makeBasis(left, up, left.clone().cross(up))).invert();
  }
}
