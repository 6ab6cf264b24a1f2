// The console: compares the methods on an avatar, and directs the stream.
import { formatUnmatchedFace } from "../../core/face.js";
import { NO_WEBGL_TEXT, buildPageUrl, setText } from "../shared/dom.js";
import { disposeModel } from "../shared/model.js";
import { FigureRenderer, runAnimationLoop } from "../shared/renderer.js";
import { DEFAULT_STREAM, fetchServerInfo, getToken, setToken } from "../shared/server.js";
import { StreamSession, openLocalAvatar } from "../shared/session.js";
import { SigningForm } from "./signing.js";
import { ComparisonViews } from "./views.js";

const POLL_INTERVAL_MS = 1000;
const LOCAL_AVATAR_VALUE = "/file"; // No server avatar's name has a slash.
const DRAG_DEGREES_PER_PIXEL = 0.5;
const { settings } = document.forms;
const getElement = (id) => document.getElementById(id);
const showText = (id, text) => setText(getElement(id), text);
const isConnected = (client) => Boolean(client) && !["connecting", "refused"].includes(client.state);
const query = new URLSearchParams(location.search);
const renderer = FigureRenderer.create(document.querySelector("canvas"));
const signingForm = new SigningForm();

/** Exposed as `window.signcast`, for the browser's developer tools. */
const state = (window.signcast = {
  stream: query.get("stream") || DEFAULT_STREAM,
  avatar: query.get("avatar") || undefined,
  localAvatar: undefined,
  session: null,
  views: null,
  info: null,
});

/** Replaces the session with one for the current stream, avatar and token. */
function openSession() {
  const { stream, avatar, localAvatar } = state;
  state.session?.close();
  const session = new StreamSession(renderer, { stream, avatar, localAvatar, anchor: true });
  const { client } = session;
  Object.assign(state, { session, views: client && new ComparisonViews(session) });
  history.replaceState(null, "", buildPageUrl({ stream: stream === DEFAULT_STREAM ? "" : stream, avatar }));
  getElement("stage-link").search = location.search;
  for (const id of ["gloss", "caption", "unmatched", "file-error"]) showText(id, "");
  for (const reading of document.querySelectorAll("dd")) setText(reading, "–");
  signingForm.setClient(client);
  pollServer();
  if (!client) return;
  applyStyle();
  client.on("skeleton", pollServer);
  client.on("gloss", (text) => showText("gloss", text));
  client.on("state", (name) => name === "live" || showText("gloss", ""));
  client.on("caption", (text) => {
    showText("caption", text);
    if (!text) showText("gloss", "");
  });
  client.on("unmatchedFace", (names) => showText("unmatched", formatUnmatchedFace(names)));
  client.on("error", (message) => isConnected(client) && signingForm.showError(message));
  client.on("failure", (failure) => {
    // A rejection before the first skeleton is of the file's declaration.
    if (failure?.reason !== "rejected" || !localAvatar || session.figure) return void pollServer();
    setLocalAvatar(undefined);
    showText("file-error", `${localAvatar.name} cannot be used: ${failure.message}.`);
  });
}

function setLocalAvatar(localAvatar) {
  if (state.localAvatar) disposeModel(state.localAvatar.model);
  state.localAvatar = localAvatar;
  openSession();
}

let latestFile;
async function openFile(file) {
  if (!file) return;
  latestFile = file;
  try {
    const localAvatar = await openLocalAvatar(file, renderer);
    if (file === latestFile) setLocalAvatar(localAvatar);
  } catch (error) {
    showText("file-error", `${file.name} cannot be used: ${error.message}.`);
  }
}

function applyStyle() {
  settings.strength.disabled = !settings.styleName.value;
  state.session.client?.setStyle(settings.styleName.value || null, settings.strength.valueAsNumber);
}

/** Replaces the options of `element` with `entries` of [text, value], unless they are the same: it may be open. */
function setOptions(element, entries, selectedValue) {
  const key = JSON.stringify([entries, selectedValue]);
  if (element.dataset.key === key) return;
  element.dataset.key = key;
  element.replaceChildren(...entries.map(([text, value]) => new Option(text, value, false, value === selectedValue)));
}

/** Shows what only the server knows, since any other client may change it. */
async function pollServer() {
  const [{ session, stream }, requestTimeMs] = [state, performance.now()];
  const info = await fetchServerInfo(stream).catch(() => null);
  if (session !== state.session) return;
  state.info = info;
  signingForm.showServerInfo(isConnected(session.client) ? info : null, requestTimeMs);
  if (!info) return;
  const { avatar = info.avatars[0], localAvatar } = state;
  const toEntries = (names) => names.map((name) => [name, name]);
  const avatarEntries = toEntries(info.avatars);
  if (!info.avatars.includes(avatar)) avatarEntries.unshift(["Choose an avatar", avatar]);
  if (localAvatar) avatarEntries.push([localAvatar.name, LOCAL_AVATAR_VALUE]);
  setOptions(settings.avatar, avatarEntries, localAvatar ? LOCAL_AVATAR_VALUE : avatar);
  setOptions(settings.stream.list, toEntries(info.streams));
  // A restarted server may lack the selected style, and would reject every hello that names it.
  const style = settings.styleName.value;
  setOptions(settings.styleName, [["none", ""], ...toEntries(info.styles)], style);
  if (style !== settings.styleName.value) applyStyle();
}

function getHint() {
  const { session, info, stream } = state;
  if (session.problem || !info) return "";
  if (!session.figure) return "Loading the avatar…";
  if (!info.can_publish) return "This token can only watch. Signing requires the publish token.";
  if (session.client.state !== "waiting") return "";
  const otherNames = info.streams.filter((name) => name !== stream).slice(0, 8);
  const alternatives = otherNames.length ? ` Streams with a source: ${otherNames.join(", ")}.` : "";
  return `Nothing has played on the stream “${stream}” yet.${alternatives}`;
}

function showStatus() {
  const { problem, client } = state.session;
  const stateName = problem && !isConnected(client) ? "not connected" : client.state;
  getElement("state").dataset.state = stateName;
  showText("state", stateName === "waiting" ? "waiting for a source" : stateName);
  showText("problem", problem?.text ?? "");
  showText("hint", getHint());
}

function addInputListeners() {
  settings.stream.value = state.stream;
  settings.token.value = getToken() ?? "";
  settings.onsubmit = (event) => event.preventDefault();
  settings.oninput = document.forms.signing.oninput = () => showText("file-error", "");
  settings.styleName.onchange = settings.strength.oninput = applyStyle;
  settings.stream.onchange = () => {
    settings.stream.value = state.stream = settings.stream.value.trim() || DEFAULT_STREAM;
    openSession();
  };
  settings.token.onchange = () => {
    setToken(settings.token.value);
    openSession();
  };
  settings.avatar.onchange = () => {
    state.avatar = settings.avatar.value;
    setLocalAvatar(undefined);
  };
  settings.openFile.onclick = () => settings.file.click();
  settings.file.onchange = () => {
    openFile(settings.file.files[0]);
    settings.file.value = ""; // Otherwise the same file could not be chosen again.
  };
  document.ondragover = (event) => {
    if (event.dataTransfer.types.includes("Files")) event.preventDefault();
  };
  document.ondrop = (event) => {
    if (event.dataTransfer.files.length) event.preventDefault();
    openFile(event.dataTransfer.files[0]);
  };
  getElement("views").onpointerdown = (start) => {
    const startYaw = settings.yaw.valueAsNumber;
    getElement("views").onpointermove = ({ buttons, clientX }) => {
      if (buttons) settings.yaw.value = startYaw - (clientX - start.clientX) * DRAG_DEGREES_PER_PIXEL;
    };
  };
  addEventListener("hashchange", () => location.reload());
}

if (renderer) {
  addInputListeners();
  openSession();
  setInterval(pollServer, POLL_INTERVAL_MS);
  runAnimationLoop((seconds) => {
    showStatus();
    if (state.views) state.views.drawFrames(renderer, seconds, (settings.yaw.valueAsNumber * Math.PI) / 180);
    else renderer.beginFrame();
  });
} else {
  showText("problem", NO_WEBGL_TEXT);
}
