// Cameras that frame a figure: its signing space, or its hands.
import { Box2, PerspectiveCamera, Vector2, Vector3 } from "three";

// Lengths are in arm lengths.
const CAMERA_DISTANCE = 7;
const SIDE_SPACE = 0.5; // Beside each shoulder.
const HEAD_ROOM = 0.1;
const APPROACH_MARGIN = 0.1; // The view starts to widen when a hand comes this near to its edge.
// Time constants, in seconds.
const WIDEN_SECONDS = 0.15;
const NARROW_SECONDS = 3;
const FOLLOW_HIPS_SECONDS = 1.5;
const FOLLOW_HANDS_SECONDS = 0.08;

const getSmoothingFactor = (seconds, timeConstant) => 1 - Math.exp(-seconds / timeConstant);
const getViewDirection = (yaw) => new Vector3(Math.sin(yaw), 0, Math.cos(yaw));

/** Shows the signing space, and widens whenever the head or a hand would leave the view. */
export class SigningCamera extends PerspectiveCamera {
  #figure;
  #hips;
  /** The region to show, as tangents of the angles from the camera's axis. */
  #region;

  /**
   * Frames the current pose of `figure`, `seconds` after the previous one.
   * @param {{width: number, height: number, bottomInset?: number, yaw?: number}} view In pixels and radians. The
   *   head and the hands stay above `bottomInset`.
   */
  frameFigure(figure, seconds, { width, height, bottomInset = 0, yaw = 0 }) {
    const { armLength, handLength } = figure.pose;
    if (figure !== this.#figure) [this.#figure, this.#hips, this.#region] = [figure, figure.getPosition("hips"), null];
    this.#hips.lerp(figure.getPosition("hips"), getSmoothingFactor(seconds, FOLLOW_HIPS_SECONDS));
    const { x: shoulderX, y: shoulderY } = figure.shoulderOffset;
    const distance = CAMERA_DISTANCE * Math.max(armLength, figure.headTop / 1.6);
    const target = this.#hips.clone().add(new Vector3(0, shoulderY, 0));
    this.position.copy(target).addScaledVector(getViewDirection(yaw), distance);
    this.lookAt(target);
    this.updateMatrixWorld();

    const halfWidth = Math.abs(shoulderX) + SIDE_SPACE * armLength;
    const signingSpace = new Box2(
      new Vector2(-halfWidth, -Math.max(armLength + 1.1 * handLength, shoulderY)).divideScalar(distance),
      new Vector2(halfWidth, figure.headTop - shoulderY + HEAD_ROOM * armLength).divideScalar(distance),
    );
    const required = this.#projectSpheres(["head", "leftHand", "rightHand"].flatMap((part) => figure.getBounds(part)));
    const desired = required.clone().expandByScalar((APPROACH_MARGIN * armLength) / distance);
    desired.min.y = required.min.y; // Resting hands are at the bottom edge.
    this.#moveRegion(desired.union(signingSpace), seconds);
    this.#region.union(required);

    const { min, max } = this.#region;
    const safeHeight = Math.max(height - bottomInset, 1);
    const pixelSize = Math.max((2 * Math.max(-min.x, max.x)) / width, (max.y - min.y) / safeHeight);
    const top = max.y + 0.45 * (pixelSize * safeHeight - (max.y - min.y));
    const [near, right] = [distance / 10, (pixelSize * width) / 2];
    const edges = [-right, right, top, top - pixelSize * height].map((tangent) => tangent * near);
    this.projectionMatrix.makePerspective(...edges, near, distance * 10);
    this.projectionMatrixInverse.copy(this.projectionMatrix).invert();
  }

  #projectSpheres(spheres) {
    const box = new Box2();
    for (const { center, radius } of spheres) {
      const { x, y, z } = center.applyMatrix4(this.matrixWorldInverse);
      const depth = Math.max(-z, 2 * radius, 1e-6);
      for (const offset of [-radius, radius])
        box.expandByPoint(new Vector2(x + offset, y + offset).divideScalar(depth));
    }
    return box;
  }

  #moveRegion(desired, seconds) {
    this.#region ??= desired.clone();
    for (const [corner, outward] of [
      ["min", -1],
      ["max", 1],
    ]) {
      for (const axis of ["x", "y"]) {
        const difference = desired[corner][axis] - this.#region[corner][axis];
        const timeConstant = difference * outward > 0 ? WIDEN_SECONDS : NARROW_SECONDS;
        this.#region[corner][axis] += difference * getSmoothingFactor(seconds, timeConstant);
      }
    }
  }
}

/** Follows both hands while they are close together, and otherwise the higher one. */
export class HandsCamera extends PerspectiveCamera {
  #figure;
  #target;

  /** Frames the current pose of `figure`, with the arguments of `SigningCamera.frameFigure`. */
  frameFigure(figure, seconds, { width, height, yaw = 0 }) {
    const { armLength, handLength } = figure.pose;
    const [left, right] = ["leftHand", "rightHand"].map((part) => figure.getBounds(part)[0].center);
    const separation = Math.min(Math.max(left.distanceTo(right) / handLength - 1.3, 0), 1);
    const centre = left
      .clone()
      .lerp(right, 0.5 + 0.5 * separation * Math.tanh((3 * (right.y - left.y)) / handLength + 2));
    if (figure !== this.#figure) [this.#figure, this.#target] = [figure, centre];
    this.#target.lerp(centre, getSmoothingFactor(seconds, FOLLOW_HANDS_SECONDS));
    Object.assign(this, { fov: 20, aspect: width / height, near: armLength / 10, far: armLength * 50 });
    const distance = handLength * Math.max(4.2, 4.8 / this.aspect);
    this.position.copy(this.#target).addScaledVector(getViewDirection(yaw), distance);
    this.lookAt(this.#target);
    this.updateProjectionMatrix();
  }
}
