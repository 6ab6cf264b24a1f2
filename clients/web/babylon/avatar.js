// The Babylon.js binding of the client.
import { CharacterClient } from "../core/character_client.js";
import { BabylonCharacter } from "./character.js";

/**
 * Animates a model from Babylon.js's glTF loader with a stream. Call `update` from `scene.onBeforeRenderObservable`.
 * @extends {CharacterClient<import("@babylonjs/core").TransformNode, import("@babylonjs/core").AnimationGroup>}
 */
export class BabylonAvatar extends CharacterClient {
  /**
   * @param {import("@babylonjs/core").TransformNode} model The loader's `__root__` or its ancestor, in its rest pose.
   * @param {import("../core/client.js").AvatarOptions} [options]
   */
  constructor(model, options) {
    super(new BabylonCharacter(model), options);
  }
}
