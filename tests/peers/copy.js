// Prints the median milliseconds per frame of three.js's SkeletonUtils.retarget, which copies rotations.
// Reads two skeletons and the frames from stdin as JSON.
import { readFileSync } from "node:fs";
import { Bone, Skeleton, SkinnedMesh } from "three";
import { retarget } from "three/addons/utils/SkeletonUtils.js";

const { rigs, frames } = JSON.parse(readFileSync(0, "utf8"));
const [source, target] = rigs.map((joints) => {
  const [mesh, bones] = [new SkinnedMesh(), []];
  for (const { name, parent, offset } of joints) {
    bones.push(Object.assign(new Bone(), { name }));
    bones.at(-1).position.fromArray(offset);
    (bones[parent] ?? mesh).add(bones.at(-1));
  }
  mesh.updateMatrixWorld(true);
  mesh.bind(new Skeleton(bones));
  return mesh;
});

const options = { getBoneName: (bone) => bone.name, hip: rigs[0][0].name };
const durationsMs = [...frames, ...frames, ...frames].map((rotations) => {
  const startTimeMs = performance.now();
  for (const [joint, bone] of source.skeleton.bones.entries()) bone.quaternion.fromArray(rotations[joint]);
  source.updateMatrixWorld(true);
  retarget(target, source, options);
  return performance.now() - startTimeMs;
});
console.log(durationsMs.sort((a, b) => a - b)[durationsMs.length >> 1]);
