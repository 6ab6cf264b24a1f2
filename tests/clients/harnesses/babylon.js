// Drives the Babylon.js adapter on a GLB file for test_babylon.py: JSON lines in, JSON lines out.
import { readFileSync } from "node:fs";
import { createInterface } from "node:readline";
import { BabylonAvatar } from "../../../clients/web/babylon/avatar.js";
import { BabylonCharacter } from "../../../clients/web/babylon/character.js";
import { FreeCamera } from "../../../clients/web/node_modules/@babylonjs/core/Cameras/freeCamera.js";
import { NullEngine } from "../../../clients/web/node_modules/@babylonjs/core/Engines/nullEngine.js";
import { ImportMeshAsync } from "../../../clients/web/node_modules/@babylonjs/core/Loading/sceneLoader.js";
import { Logger } from "../../../clients/web/node_modules/@babylonjs/core/Misc/logger.js";
import { Matrix, Vector3 } from "../../../clients/web/node_modules/@babylonjs/core/Maths/math.vector.js";
import { TransformNode } from "../../../clients/web/node_modules/@babylonjs/core/Meshes/transformNode.js";
import { Scene } from "../../../clients/web/node_modules/@babylonjs/core/scene.js";
import "../../../clients/web/node_modules/@babylonjs/loaders/glTF/2.0/glTFLoader.js";

Logger.LogLevels = Logger.ErrorLogLevel; // The engine's banner would go to stdout.
const writeMessage = (message) => console.log(JSON.stringify(message));
let avatar, loaded, renderTimer, scene;

const commandHandlers = {
  async connect({ path, url, is_right_handed }) {
    avatar?.close();
    clearInterval(renderTimer);
    scene = Object.assign(new Scene(new NullEngine()), { useRightHandedSystem: is_right_handed });
    new FreeCamera("camera", Vector3.Zero(), scene);
    const pluginOptions = { gltf: { skipMaterials: true, animationStartMode: 0 } };
    loaded = await ImportMeshAsync(readFileSync(path), scene, { pluginExtension: ".glb", pluginOptions });
    for (const mesh of loaded.meshes) mesh.alwaysSelectAsActiveMesh = true;
    // The model's world transform must not affect the result.
    const parent = (loaded.meshes[0].parent = new TransformNode("parent", scene));
    parent.position.set(3, 1, -2);
    parent.rotation.y = 1;
    parent.scaling.setAll(2);
    writeMessage({ type: "declared", json: JSON.stringify(new BabylonCharacter(parent).declaration) });
    avatar = new BabylonAvatar(is_right_handed ? parent : loaded.meshes[0], { url });
    avatar.on("state", (kind) => writeMessage({ type: "state", kind }));
    avatar.on("marker", (marker) => writeMessage({ type: "marker", ...marker }));
    scene.onBeforeRenderObservable.add(() => avatar.update());
    renderTimer = setInterval(() => scene.render(), 16);
  },
  // Reads positions from the skeleton's matrices, which deform the mesh, in the file's space.
  pose() {
    const mesh = loaded.meshes.find(({ skeleton }) => skeleton);
    const worldToFile = Matrix.Invert(loaded.meshes[0].getWorldMatrix());
    const getPosition = (bone) => Vector3.TransformCoordinates(bone.getAbsolutePosition(mesh), worldToFile).asArray();
    const positions = Object.fromEntries(mesh.skeleton.bones.map((bone) => [bone.name, getPosition(bone)]));
    const getInfluence = (name) => scene.getMorphTargetByName(name).influence;
    writeMessage({ type: "pose", positions, face: Object.fromEntries(avatar.faceNames.map((name) => [name, getInfluence(name)])) });
  },
  clip: () => void avatar.playClip(loaded.animationGroups[0]),
  connect_to_mesh() {
    try {
      new BabylonAvatar(loaded.meshes.find(({ skeleton }) => skeleton)).close();
    } catch (error) {
      writeMessage({ type: "error", text: error.message });
    }
  },
};
for await (const line of createInterface({ input: process.stdin })) {
  const command = JSON.parse(line);
  await commandHandlers[command.action](command);
}
process.exit();
