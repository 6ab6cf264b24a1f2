// Samples an engine's animation as the frames of an utterance.

const CLIP_FPS = 60;

/**
 * Returns the frames of an animation that lasts `durationSeconds`.
 * @param {number} durationSeconds
 * @param {(seconds: number) => {rotations: number[][], root?: number[]}} getPose Called with increasing times.
 * @returns {import("./client.js").ClipFrame[]}
 */
export function sampleClip(durationSeconds, getPose) {
  return Array.from({ length: Math.floor(durationSeconds * CLIP_FPS + 1e-3) + 1 }, (_, index) => {
    const time = index / CLIP_FPS;
    const { rotations, root } = getPose(time);
    return { time, root, rotations: rotations.map((rotation) => rotation.map((value) => Number(value.toFixed(5)))) };
  });
}
