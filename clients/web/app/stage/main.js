// The stage: one avatar, full screen, with captions.
import { NO_WEBGL_TEXT, buildPageUrl, setText } from "../shared/dom.js";
import { SigningCamera } from "../shared/framing.js";
import { FigureRenderer, runAnimationLoop } from "../shared/renderer.js";
import { DEFAULT_STREAM, fetchServerInfo, setToken } from "../shared/server.js";
import { StreamSession } from "../shared/session.js";

const HINT_SECONDS = 6;
const CAPTION_LENGTH_AT_FULL_SIZE = 90;
const query = new URLSearchParams(location.search);
const stream = query.get("stream") || DEFAULT_STREAM;
const [canvas, footer] = document.querySelectorAll("canvas, footer");
const getElement = (id) => document.getElementById(id);

/** Applies `background`: "transparent", a CSS colour, or hexadecimal digits. Returns a problem if it is invalid. */
function applyBackground(background) {
  if (!background) return null;
  const colour = [background, `#${background}`].find((value) => CSS.supports("color", value));
  // Not the shorthand: any value that contains var() passes the check, and could set an image.
  if (colour) return void Object.assign(document.body.style, { backgroundImage: "none", backgroundColor: colour });
  return {
    reason: "background",
    text: `background must be transparent or a colour such as 00b140, not “${background}”.`,
  };
}

function showCaption(text) {
  setText(getElement("caption"), text);
  const scale = Math.min(1, (CAPTION_LENGTH_AT_FULL_SIZE / text.length) ** 0.3);
  getElement("captions").style.setProperty("--scale", scale);
}

let shownText = "";
/** Shows `problem`, with links to the avatars or streams that would solve it; null hides the notice. */
async function showProblem(problem) {
  const { reason = "", text = "" } = problem ?? {};
  if (text === shownText) return;
  setText(getElement("notice-text"), (shownText = text));
  getElement("notice").hidden = !text;
  getElement("token-form").hidden = !reason.startsWith("token");
  getElement("choices").replaceChildren();
  if (!["unknown_avatar", "invalid_stream", "silent_stream"].includes(reason)) return;
  const { avatars = [], streams = [] } = await fetchServerInfo(stream).catch(() => ({}));
  const [parameter, names] =
    reason === "unknown_avatar" ? ["avatar", avatars] : ["stream", [DEFAULT_STREAM, ...streams]];
  const links = [...new Set(names)].map((name) =>
    Object.assign(document.createElement("a"), {
      href: buildPageUrl({ [parameter]: name }),
      textContent: `Show ${name}`,
    }),
  );
  if (text === shownText) getElement("choices").replaceChildren(...links);
}

function runStage(renderer) {
  const camera = new SigningCamera();
  const backgroundProblem = applyBackground(query.get("background"));
  const options = { stream, avatar: query.get("avatar") || undefined, anchor: query.get("anchor") !== "false" };
  const session = new StreamSession(renderer, options);
  getElement("captions").hidden = query.get("captions") === "false";
  session.client?.on("caption", showCaption);
  window.signcast = { session, camera }; // For the browser's developer tools.

  // A stream may start at any time, so an unattended screen shows nothing; a person at it gets a hint.
  let inputTimeMs = -Infinity;
  for (const type of ["pointermove", "keydown"]) addEventListener(type, () => (inputTimeMs = performance.now()));
  const getHint = () => {
    const isAttended = performance.now() - inputTimeMs < HINT_SECONDS * 1000 || footer.contains(document.activeElement);
    if (!isAttended || stream === DEFAULT_STREAM || session.client?.state !== "waiting") return null;
    return { reason: "silent_stream", text: `Nothing has played on the stream “${stream}” yet.` };
  };

  runAnimationLoop((seconds) => {
    const [{ client, figure }, frame] = [session, session.client?.sample()];
    showProblem(session.problem ?? backgroundProblem ?? getHint());
    renderer.beginFrame();
    if (!figure) return;
    if (frame) figure.applyFrame(frame, client.faceNames, seconds);
    else if (!figure.isPosed) return; // The rest pose would flash before the first frame.
    const rectangle = canvas.getBoundingClientRect();
    const { width, height } = rectangle;
    camera.frameFigure(figure, seconds, { width, height, bottomInset: footer.offsetHeight });
    renderer.drawView(figure, camera, rectangle);
  });
}

getElement("token-form").onsubmit = (event) => {
  event.preventDefault();
  setToken(getElement("token").value);
  location.reload();
};
addEventListener("hashchange", () => location.reload());
const renderer = FigureRenderer.create(canvas);
if (renderer) runStage(renderer);
else showProblem({ reason: "webgl", text: NO_WEBGL_TEXT });
