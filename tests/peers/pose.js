// Usage: node pose.js PATH SECONDS. Prints the world position of each node and the morph target weights
// that three.js computes at that time in the file's first animation.
import { AnimationMixer, Vector3 } from "three";
import { getNodeName, loadFile } from "./load.js";

const [path, time] = process.argv.slice(2);
const { scene, animations, userData } = await loadFile(path);
const mixer = new AnimationMixer(scene);
mixer.clipAction(animations[0]).play();
mixer.setTime(Number(time));
const positions = {};
const morphs = {};
scene.traverse((node) => {
  positions[getNodeName(node)] ??= node.getWorldPosition(new Vector3()).toArray();
  for (const [name, index] of Object.entries(node.morphTargetDictionary ?? {}))
    morphs[name] = node.morphTargetInfluences[index];
});
const vrma = userData?.vrmAnimations?.[0];
const tracks = vrma && {
  bones: [...vrma.humanoidTracks.rotation.keys()],
  expressions: [...vrma.expressionTracks.preset.keys(), ...vrma.expressionTracks.custom.keys()],
  lookAt: vrma.lookAtTrack && [...vrma.lookAtTrack.createInterpolant().evaluate(Number(time))],
};
console.log(JSON.stringify({ positions, morphs, tracks }));
