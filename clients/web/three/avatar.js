// The three.js and three-vrm binding of the client.
import { CharacterClient } from "../core/character_client.js";
import { Character } from "./character.js";

/**
 * Animates a three.js or three-vrm model from a stream. Call `update` before `vrm.update`.
 * @extends {CharacterClient<import("three").Object3D, import("three").AnimationClip>}
 */
export class SigningAvatar extends CharacterClient {
  /**
   * @param {import("three").Object3D | import("@pixiv/three-vrm").VRM} model In its rest pose.
   * @param {import("../core/client.js").AvatarOptions} [options]
   */
  constructor(model, options) {
    super(new Character(model), options);
  }
}
