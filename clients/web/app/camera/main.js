// The camera page: tracks a signer in the browser, and publishes the landmarks to a stream.
import { Connection, getStreamUrl } from "../../core/connection.js";
import { buildPageUrl, setText } from "../shared/dom.js";
import { DEFAULT_STREAM, describeFailure, describeStreamName, getToken, setToken } from "../shared/server.js";
import { VideoInput } from "./input.js";
import { drawPreview } from "./preview.js";
import { buildLandmarkFrame, loadTracker } from "./tracker.js";

const FRAME_KEYS = { body: "pose", leftHand: "left_hand", rightHand: "right_hand", face: "face_points" };
const POLL_INTERVAL_MS = 5;
const [form, canvas] = [document.querySelector("form"), document.querySelector("canvas")];
const controls = form.elements;
const getElement = (id) => document.getElementById(id);
/** The current input and its connection; null while stopped. */
let session = null;
let trackImage = null;
/** Settles when the last session has finished with the tracker, which takes one image at a time. */
let lastRun = Promise.resolve();

// A hidden tab's timers and animation frames are throttled, and a worker's timers are not.
const timer = new Worker(URL.createObjectURL(new Blob([`onmessage = () => setTimeout(postMessage, ${POLL_INTERVAL_MS}, 0)`])));
const waitForTimer = () => new Promise((onmessage) => Object.assign(timer, { onmessage }).postMessage(0));

function showState(element, state, textElement = element) {
  element.dataset.state = state;
  setText(textElement, state);
}

function showParts(frame) {
  for (const item of document.querySelectorAll("[data-part]")) {
    showState(item, frame ? (frame[FRAME_KEYS[item.dataset.part]] ? "tracked" : "not seen") : "–", item.firstElementChild);
  }
}

/** Connects the session as the source of the chosen stream. The server measures the signer anew. */
function connect() {
  const stream = controls.stream.value.trim() || DEFAULT_STREAM;
  history.replaceState(null, "", buildPageUrl({ stream: stream === DEFAULT_STREAM ? "" : stream }));
  getElement("stage-link").search = new URLSearchParams({ stream });
  if (!session?.isTracking) return;
  session.connection?.close();
  [session.connection, session.isConnecting] = [null, false];
  setText(getElement("problem"), describeStreamName(stream));
  if (describeStreamName(stream)) return;
  session.isConnecting = true;
  session.connection = new Connection(getStreamUrl(stream), { type: "source", landmarks: true, token: getToken() }, (message) => {
    session.isConnecting = false;
    if (message.type === "ready") setText(getElement("problem"), "");
    if (message.type === "error") setText(getElement("problem"), `The server reports: ${message.message}.`);
    if (message.type === "closed") setText(getElement("problem"), describeFailure(message.failure));
  });
}

async function trackInput(input) {
  let [frameSeconds, lastTime] = [0, performance.now() / 1000];
  while (input.isActive) {
    await waitForTimer();
    if (session?.isConnecting) continue; // Tracking blocks this thread, which would time the handshake out.
    const [image, time] = [input.captureImage(controls.mirror.checked), performance.now() / 1000];
    if (!image) continue;
    const frame = buildLandmarkFrame(await trackImage(image), image, time);
    if (session?.input !== input) return;
    const endTime = performance.now() / 1000;
    input.limitSpeed(endTime - time);
    const isReady = session.connection?.isReady;
    if (isReady && frame.pose) session.connection.send(frame);
    frameSeconds += (endTime - lastTime - frameSeconds) * (frameSeconds ? 0.25 : 1);
    lastTime = endTime;
    const { playbackRate } = input.video;
    const slowText = playbackRate < 1 ? `, slowed to ${Math.round(playbackRate * 100)}%` : "";
    setText(getElement("rate"), `${(1 / frameSeconds).toFixed(frameSeconds > 0.1 ? 1 : 0)} fps${slowText}`);
    showState(getElement("state"), isReady ? (frame.pose ? "publishing" : "no signer in view") : "not connected");
    showParts(frame);
    drawPreview(canvas, image, frame);
  }
}

function stopSession(problem = "") {
  session?.input.close();
  session?.connection?.close();
  session = null;
  [controls.stop.disabled, getElement("hint").hidden, canvas.hidden] = [true, false, true];
  setText(getElement("problem"), problem);
  setText(getElement("rate"), "");
  showState(getElement("state"), "stopped");
  showParts(null);
}

/** Tracks the input that `openInput` opens, until it ends or another session starts. */
function startSession(openInput) {
  stopSession();
  const input = new VideoInput();
  session = { input, connection: null, isTracking: false, isConnecting: false };
  controls.stop.disabled = false;
  showState(getElement("state"), "loading the tracker");
  const runSession = async () => {
    trackImage ??= await loadTracker();
    if (session?.input !== input) return;
    input.video.loop = controls.loop.checked;
    await openInput(input);
    if (session?.input !== input) return;
    input.limitSpeed(Infinity); // The first image takes longest.
    [session.isTracking, getElement("hint").hidden, canvas.hidden] = [true, true, false];
    connect();
    await trackInput(input);
    if (input.video.error) throw new Error(`Cannot decode the video: ${input.video.error.message}.`);
    if (input.video.srcObject) throw new Error("The camera has stopped.");
  };
  const endSession = (error) => session?.input === input && stopSession(error?.message);
  lastRun = lastRun.then(runSession).then(() => endSession(), endSession);
}

async function openCamera(input) {
  await input.openCamera(controls.device.value);
  const { deviceId } = input.video.srcObject.getVideoTracks()[0].getSettings();
  const cameras = (await navigator.mediaDevices.enumerateDevices()).filter(({ kind }) => kind === "videoinput");
  controls.device.replaceChildren(...cameras.map((camera) => new Option(camera.label, camera.deviceId, false, camera.deviceId === deviceId)));
  controls.device.parentElement.hidden = cameras.length < 2;
}

const startFile = (file) => file && startSession((input) => input.openFile(file));

controls.stream.value = new URLSearchParams(location.search).get("stream") ?? DEFAULT_STREAM;
controls.token.value = getToken() ?? "";
controls.startCamera.onclick = controls.device.onchange = () => startSession(openCamera);
controls.openFile.onclick = () => controls.file.click();
controls.file.onchange = () => {
  startFile(controls.file.files[0]);
  controls.file.value = ""; // So that the same file can be chosen again.
};
controls.stop.onclick = () => stopSession();
controls.loop.onchange = () => session && (session.input.video.loop = controls.loop.checked);
controls.stream.onchange = connect;
controls.token.onchange = () => {
  setToken(controls.token.value);
  connect();
};
form.onsubmit = document.ondragover = (event) => event.preventDefault();
document.ondrop = (event) => {
  event.preventDefault();
  startFile(event.dataTransfer.files[0]);
};
connect();
