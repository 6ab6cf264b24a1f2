// MediaPipe Holistic, and the conversion of its results to frames of landmarks.

const TRACKER_PATH = "/holistic/";
const SOFTWARE_RENDERERS = /SwiftShader|llvmpipe|Basic Render/;
/** The face mesh's points that the server reads; see engines/tracking/face_points.py. */
const FACE_POINT_INDICES = [0, 13, 14, 105, 107, 133, 145, 159, 234, 334, 336, 362, 374, 386, 454];

/** Loads the tracker, and returns an async function from a canvas to its results. Throws if it cannot run. */
export async function loadTracker() {
  const gl = new OffscreenCanvas(1, 1).getContext("webgl2");
  if (!gl) throw new Error("Tracking needs WebGL 2, which this browser has turned off.");
  const rendererName = gl.getParameter(gl.getExtension("WEBGL_debug_renderer_info")?.UNMASKED_RENDERER_WEBGL ?? gl.RENDERER);
  await new Promise((onload, reject) => {
    const onerror = () => reject(new Error("The tracker is not installed. Run “signcast install-camera” on the server, and restart it."));
    document.head.append(Object.assign(document.createElement("script"), { src: `${TRACKER_PATH}holistic.js`, onload, onerror }));
  });
  const holistic = new Holistic({ locateFile: (name) => TRACKER_PATH + name });
  let results;
  // On an emulated GPU, the models run far faster as WebAssembly. The option's default is true on iOS.
  holistic.setOptions(SOFTWARE_RENDERERS.test(rendererName) ? { modelComplexity: 1, useCpuInference: true } : { modelComplexity: 1 });
  holistic.onResults((latestResults) => (results = latestResults));
  await holistic.initialize();
  return async (image) => {
    results = {};
    await holistic.send({ image });
    return results;
  };
}

const toPoint = ({ x, y, z }) => [x, y, z].map((value) => Math.round(value * 1e5) / 1e5);

/** Returns the frame to send for the tracker's `results` on `canvas`, at `time` seconds. */
export function buildLandmarkFrame(results, canvas, time) {
  const face = results.faceLandmarks;
  return {
    time,
    size: [canvas.width, canvas.height],
    pose: results.poseLandmarks?.map(toPoint),
    left_hand: results.leftHandLandmarks?.map(toPoint),
    right_hand: results.rightHandLandmarks?.map(toPoint),
    face_points: face && Object.fromEntries(FACE_POINT_INDICES.map((index) => [index, toPoint(face[index])])),
  };
}
