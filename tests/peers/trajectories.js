// Prints three.js's world positions of the named nodes. Standard input is JSON: {path, animations, times, names}.
// Times are in seconds from the first key. With no animation names, the first animation plays.
import { readFileSync } from "node:fs";
import { AnimationMixer, LoopOnce, Vector3 } from "three";
import { getNodeName, loadFile } from "./load.js";

const request = JSON.parse(readFileSync(0, "utf8"));
const { scene, animations } = await loadFile(request.path);
const selected = animations.filter(({ name }) => request.animations.includes(name));
const clips = selected.length ? selected : animations.slice(0, 1);
const tracks = clips.flatMap((clip) => clip.tracks);

if (request.path.endsWith(".bvh")) {
  // three.js adds position channels to the offset; in these files they replace it.
  const jointBlocks = readFileSync(request.path, "utf8").split(/\b(?:ROOT|JOINT)\s+/).slice(1);
  for (const block of jointBlocks.filter((text) => /position/i.test(text))) {
    const name = block.split(/\s/)[0];
    const offset = scene.getObjectByName(name).position.toArray();
    const track = tracks.find((candidate) => candidate.name === `${name}.position`);
    track.values = track.values.map((value, index) => value - offset[index % 3]);
  }
}
// Names such as "mixamorig:Hips" are not valid in a track's name.
for (const track of request.path.endsWith(".bvh") ? tracks : [])
  track.name = track.name.replace(/.*(?=\.)/, (name) => scene.getObjectByName(name).uuid);

const nodes = new Map();
scene.traverse((node) => node.isMesh || nodes.has(getNodeName(node)) || nodes.set(getNodeName(node), node));
const names = request.names.filter((name) => nodes.has(name));
const positions = Object.fromEntries(names.map((name) => [name, []]));
const startTime = Math.min(...tracks.map((track) => track.times[0]));
const mixer = new AnimationMixer(scene);
for (const time of request.times) {
  for (const clip of clips) mixer.clipAction(clip).setLoop(LoopOnce).reset().play().clampWhenFinished = true;
  mixer.setTime(startTime + time);
  for (const name of names) positions[name].push(nodes.get(name).getWorldPosition(new Vector3()).toArray());
}
console.log(JSON.stringify(positions));
