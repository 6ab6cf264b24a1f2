// Loads a BVH, FBX, glTF or VRMA file with three.js.
import { readFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { VRMAnimationLoaderPlugin } from "@pixiv/three-vrm-animation";
import { Group, LoadingManager, Texture } from "three";
import { MeshoptDecoder } from "three/addons/libs/meshopt_decoder.module.js";
import { BVHLoader } from "three/addons/loaders/BVHLoader.js";
import { FBXLoader } from "three/addons/loaders/FBXLoader.js";
import { GLTFLoader } from "three/addons/loaders/GLTFLoader.js";

// Node cannot decode images, so textures are stubbed.
globalThis.window = globalThis;
const blankTextures = { name: "EXT_texture_webp", loadTexture: async () => new Texture() };
const manager = new LoadingManager().addHandler(/./, { load: () => new Texture(), setPath() {} });

// Node's fetch reads data URLs but not files.
function embedBuffers(path) {
  globalThis.ProgressEvent ??= Event;
  const contents = JSON.parse(readFileSync(path, "utf8"));
  for (const buffer of contents.buffers.filter(({ uri }) => !uri.startsWith("data:")))
    buffer.uri = `data:;base64,${readFileSync(join(dirname(path), decodeURI(buffer.uri)), "base64")}`;
  return JSON.stringify(contents);
}

export const getNodeName = (node) => node.userData.name ?? node.userData.originalName ?? node.name;

export async function loadFile(path) {
  const bytes = new Uint8Array(readFileSync(path)).buffer;
  if (path.endsWith(".bvh")) {
    const { skeleton, clip } = new BVHLoader().parse(new TextDecoder().decode(bytes));
    return { scene: new Group().add(skeleton.bones[0]), animations: [clip] };
  }
  if (path.endsWith(".fbx")) {
    const scene = new FBXLoader(manager).parse(bytes, "");
    return { scene, animations: scene.animations };
  }
  const loader = new GLTFLoader().setMeshoptDecoder(MeshoptDecoder).register(() => blankTextures);
  return loader.register((parser) => new VRMAnimationLoaderPlugin(parser)).parseAsync(path.endsWith(".gltf") ? embedBuffers(path) : bytes, "");
}
