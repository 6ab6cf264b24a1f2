// A client that animates one character, in any engine.
import { Client } from "./client.js";
import { DEFAULT_URL } from "./connection.js";

/**
 * An engine's model, as a client needs it.
 * @template Joint, Animation
 * @typedef {object} AnimatedCharacter
 * @property {Joint[]} joints
 * @property {object} declaration The fields that it adds to the hello.
 * @property {(frame: NonNullable<ReturnType<Client["sample"]>>, hips: number, faceNames: string[]) => void} applyPose
 * @property {(animation: Animation, hips: number) => Parameters<Client["playFrames"]>[0]} sampleAnimation
 */

/** @template Joint, Animation */
export class CharacterClient extends Client {
  #character;

  /**
   * @param {AnimatedCharacter<Joint, Animation>} character
   * @param {import("./client.js").AvatarOptions} [options]
   */
  constructor(character, { url = DEFAULT_URL, ...options } = {}) {
    super(url, { ...character.declaration, ...options });
    this.#character = character;
    /** The model's root node, followed by the joints that the server animates. */
    this.joints = character.joints;
    /** If false, the position of the hips is not updated. */
    this.movesHips = true;
  }

  /** The model's joints by VRM 1.0 bone name; empty until the `avatar` message. */
  get bones() {
    return Object.fromEntries(Object.entries(this.boneIndices).map(([name, index]) => [name, this.joints[index]]));
  }

  /** Applies the current frame to the model, and emits events. Call it once before each rendered frame. */
  update() {
    const frame = this.sample();
    if (frame) this.#character.applyPose(frame, this.movesHips ? this.hips : -1, this.faceNames);
    return frame;
  }

  /**
   * Queues `animation`, which is of this model. The server adds transitions and sends it to all receivers.
   * @param {Animation} animation
   * @param {import("./client.js").PlayOptions} [options]
   */
  playClip(animation, options) {
    return this.playFrames(this.#character.sampleAnimation(animation, this.hips), options);
  }
}
