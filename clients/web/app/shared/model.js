// Parses a GLB, VRM or FBX file into a three.js model.
import { VRMLoaderPlugin, VRMUtils } from "@pixiv/three-vrm";
import { DoubleSide, Group, LoadingManager, MeshStandardMaterial } from "three";
import { MeshoptDecoder } from "three/addons/libs/meshopt_decoder.module.js";
import { DRACOLoader } from "three/addons/loaders/DRACOLoader.js";
import { FBXLoader } from "three/addons/loaders/FBXLoader.js";
import { GLTFLoader } from "three/addons/loaders/GLTFLoader.js";
import { KTX2Loader } from "three/addons/loaders/KTX2Loader.js";
import { TGALoader } from "three/addons/loaders/TGALoader.js";

const UNTEXTURED_COLOUR = 0xc9b8a8;
const dracoLoader = new DRACOLoader().setDecoderPath("/assets/");
const ktx2Loader = new KTX2Loader().setTranscoderPath("/assets/");

/**
 * @typedef {object} Model
 * @property {import("three").Object3D} root It has no transform.
 * @property {import("@pixiv/three-vrm").VRM} [vrm]
 * @property {(node: import("three").Object3D) => string} getJointName Returns the server's name for a node.
 */

/**
 * Parses `buffer`, whose format is identified by its contents, for `renderer`. Throws an Error that names the cause.
 * @returns {Promise<Model>}
 */
export async function parseModel(buffer, renderer) {
  const header = new TextDecoder().decode(buffer.slice(0, 256));
  const isFbx = /^(Kaydara FBX|\s*; FBX)/.test(header);
  if (!isFbx && !header.startsWith("glTF")) throw new Error("it is not a GLB, VRM or FBX file");
  try {
    const model = await (isFbx ? parseFbx(buffer) : parseGlb(buffer, renderer));
    model.root.traverse((node) => (node.frustumCulled = false)); // The bounding volumes cover only the rest pose.
    return model;
  } catch (cause) {
    console.error(cause);
    throw new Error(`it is a damaged or unsupported ${isFbx ? "FBX" : "GLB or VRM"} file`, { cause });
  }
}

/** Releases the GPU resources of `model`. */
export function disposeModel(model) {
  VRMUtils.deepDispose(model.root);
}

/** Returns a loading manager that fetches only what the file embeds. */
const createManager = () => new LoadingManager().setURLModifier((url) => (/^(blob|data):/.test(url) ? url : "data:,"));

async function parseGlb(buffer, renderer) {
  const { scene, parser, userData } = await new GLTFLoader(createManager())
    .setMeshoptDecoder(MeshoptDecoder)
    .setDRACOLoader(dracoLoader)
    .setKTX2Loader(ktx2Loader.detectSupport(renderer))
    .register((parser) => new VRMLoaderPlugin(parser))
    .parseAsync(buffer, "");
  const getJointName = (node) => node.userData.name || `node${parser.associations.get(node)?.nodes}`;
  return { root: scene, vrm: userData.vrm ?? undefined, getJointName };
}

async function parseFbx(buffer) {
  const manager = createManager();
  const texturesLoaded = new Promise((resolve) => (manager.onLoad = resolve));
  manager.addHandler(/\.tga$/i, new TGALoader(manager)).itemStart("model");
  const root = new Group().add(new FBXLoader(manager).parse(buffer, "")); // The result may have a transform.
  manager.itemEnd("model");
  await texturesLoaded;
  root.traverse((node) => {
    if (node.isLight) node.visible = false;
    if (node.isMesh)
      node.material = Array.isArray(node.material)
        ? node.material.map(convertMaterial)
        : convertMaterial(node.material);
    node.userData.name = node.userData.originalName;
  });
  return { root, getJointName: (node) => node.userData.name };
}

/** Returns a matte copy of an FBX `material`, without the textures that are not embedded, which would be black. */
function convertMaterial({ color, map, normalMap, alphaMap, transparent, vertexColors }) {
  const selectLoaded = (texture) => (texture?.image?.width && texture.image.data !== null ? texture : null);
  return new MeshStandardMaterial({
    color: selectLoaded(map) ? 0xffffff : map ? UNTEXTURED_COLOUR : color,
    map: selectLoaded(map),
    normalMap: selectLoaded(normalMap),
    alphaTest: transparent || alphaMap ? 0.4 : 0,
    visible: !alphaMap || Boolean(selectLoaded(map)), // Cards for hair and lashes are opaque without a texture.
    roughness: 0.75,
    side: DoubleSide,
    vertexColors,
  });
}
