// Drives the web client on a three.js model for test_cores.py: JSON lines in, JSON lines out.
import { createInterface } from "node:readline";
import { Playout } from "../../../clients/web/core/playout.js";
import { Client, SigningAvatar, decodeFrame } from "../../../clients/web/index.js";
import { Character } from "../../../clients/web/three/character.js";
import * as THREE from "../../../clients/web/node_modules/three/build/three.module.js";

const writeMessage = (message) => console.log(JSON.stringify(message));
const playout = new Playout();
let avatar, bones, mesh, model;

function serializeFrame(frame) {
  if (!frame) return { type: "pose" };
  const rotations = Array.from({ length: frame.rotations.length / 4 }, (_, i) => [
    ...frame.rotations.slice(4 * i, 4 * i + 4),
  ]);
  const { state, time, latencyMs } = frame;
  return { type: "pose", state, time, latency_ms: latencyMs, root: [...frame.root], rotations, face: [...frame.face] };
}

function buildModel({ joints, vertices, triangles, face, deltas }) {
  model = new THREE.Group();
  bones = joints.map(({ name, position, rotation }) => {
    const bone = Object.assign(new THREE.Bone(), { name });
    bone.position.fromArray(position);
    bone.quaternion.fromArray(rotation);
    return bone;
  });
  joints.forEach(({ parent }, index) => (bones[parent] ?? model).attach(bones[index]));
  const createAttribute = (name, size) =>
    new THREE.Float32BufferAttribute(
      vertices.flatMap((vertex) => vertex[name]),
      size,
    );
  const geometry = new THREE.BufferGeometry().setIndex(triangles.flat());
  geometry.attributes = {
    position: createAttribute("position", 3),
    skinIndex: createAttribute("joints", 4),
    skinWeight: createAttribute("weights", 4),
  };
  geometry.morphAttributes.position = face.map((name) =>
    Object.assign(new THREE.Float32BufferAttribute(3 * vertices.length, 3), { name }),
  );
  geometry.morphTargetsRelative = true;
  for (const { name, vertex, delta } of deltas) geometry.morphAttributes.position[face.indexOf(name)].setXYZ(vertex, ...delta);
  model.add((mesh = new THREE.SkinnedMesh(geometry))).updateMatrixWorld(true);
  mesh.bind(new THREE.Skeleton(bones));
  // The model's world transform must not affect the result.
  model.position.set(3, 1, -2);
  model.rotation.y = 1;
  model.scale.setScalar(2);
}

const commandHandlers = {
  decode({ bytes, now }) {
    const frame = decodeFrame(new Uint8Array(bytes).buffer);
    if (frame && now !== undefined) playout.add(frame, now);
    writeMessage(serializeFrame(frame));
  },
  sample: ({ timestamp }) => writeMessage(serializeFrame(playout.sample(timestamp))),
  connect(command) {
    buildModel(command);
    writeMessage({ type: "declared", json: JSON.stringify(new Character(model).declaration) });
    avatar = new SigningAvatar(model, { url: command.url, token: command.token, idle: command.idle, anchor: command.anchor });
    avatar.on("state", (kind) => writeMessage({ type: "state", kind }));
    avatar.on("marker", (marker) => writeMessage({ type: "marker", ...marker }));
    avatar.on("utterance", ({ kind, id, message }) => writeMessage({ type: "utterance", kind, id, text: message }));
    avatar.on("error", (text) => writeMessage({ type: "error", text }));
    setInterval(() => avatar.update(), 5);
  },
  watch({ url, hello }) {
    new Client(url, hello).on("failure", (failure) => writeMessage({ type: "failure", reason: null, ...failure }));
  },
  // Reads the pose back from the model, not from the frame.
  pose() {
    const frame = avatar.update();
    if (!frame) return writeMessage(serializeFrame(frame));
    writeMessage({
      ...serializeFrame(frame),
      latency_ms: avatar.latencyMs,
      rotations: bones.map((bone) => bone.quaternion.toArray()),
      root: model.worldToLocal(avatar.bones.hips.getWorldPosition(new THREE.Vector3())).toArray(),
      hips: bones.indexOf(avatar.bones.hips),
      names: avatar.faceNames,
      face: avatar.faceNames.map((name) => mesh.morphTargetInfluences[mesh.morphTargetDictionary[name]]),
    });
  },
  play: ({ glosses, caption, spans }) => avatar.play(glosses, { caption, spans }),
  clip({ frames }) {
    const times = frames.map((_, index) => index / 60);
    const createTrack = (bone, joint) =>
      new THREE.QuaternionKeyframeTrack(
        `${bone.uuid}.quaternion`,
        times,
        frames.flatMap((frame) => frame.rotations[joint]),
      );
    avatar.playClip(new THREE.AnimationClip("sign", -1, bones.map(createTrack)));
  },
  // Samples a clip of the first bone while the second is posed, and reports the second's rotations.
  partial_clip() {
    const rest = bones[1].quaternion.toArray();
    const character = new Character(model);
    bones[1].quaternion.set(1, 0, 0, 0);
    const track = new THREE.QuaternionKeyframeTrack(`${bones[0].uuid}.quaternion`, [0], [0, 1, 0, 0]);
    const [{ rotations }] = character.sampleAnimation(new THREE.AnimationClip("sign", -1, [track]), -1);
    const sampled = rotations[character.joints.indexOf(bones[1])];
    writeMessage({ type: "partial_clip", rest, sampled, displayed: bones[1].quaternion.toArray() });
  },
  cancel: () => avatar.cancel(),
  style: ({ name }) => avatar.setStyle(name, 0.5),
  speed: ({ speed }) => avatar.setSpeed(speed),
};
for await (const line of createInterface({ input: process.stdin })) {
  const command = JSON.parse(line);
  commandHandlers[command.action](command);
}
process.exit();
