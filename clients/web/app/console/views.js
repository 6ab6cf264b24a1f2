// The console's two panels: the retargeted avatar and copied rotations, with their readings.
import { setText } from "../shared/dom.js";
import { HandsCamera, SigningCamera } from "../shared/framing.js";
import { SkeletonPose } from "../shared/skeleton.js";
import { findContact, measureContactError } from "./contact.js";

const READING_INTERVAL_MS = 500;
const CONTACT_HOLD_MS = 2500; // A contact is too brief to read.
const MAX_MEASURED_SKEW_SECONDS = 0.01;
const MAX_DRAWN_SKEW_SECONDS = 0.1;
const MAX_SKIPPED_FRAMES = 5;

/** Draws one session's avatar by both methods. */
export class ComparisonViews {
  #session;
  #signerClient;
  #signerPose;
  #panels;
  #skippedFrameCount = 0;
  #readingTimeMs = 0;
  #contactTimeMs = -Infinity;

  /** @param {import("../shared/session.js").StreamSession} session With a valid stream name. */
  constructor(session) {
    this.#session = session;
    this.#signerClient = session.openClient({ original: true, rotations: "normalized", idle: false, anchor: false });
    this.#signerClient.on("skeleton", (skeleton) => (this.#signerPose = new SkeletonPose(skeleton)));
    const clients = { full: session.client, copy: session.openAvatarClient("copy") };
    this.#panels = Object.entries(clients).map(([id, client]) => ({
      client,
      section: document.getElementById(id),
      cameras: { ".body": new SigningCamera(), ".hands": new HandsCamera() },
      errorsMm: [],
    }));
  }

  /** Draws the current frames with `renderer`, `seconds` after the previous ones, from the angle `yaw` in radians. */
  drawFrames(renderer, seconds, yaw) {
    const { figure } = this.#session;
    const signerFrame = this.#signerClient.sample();
    const frames = this.#panels.map(({ client }) => client.sample());
    if (this.#isAwaitingFrames(frames)) return;
    renderer.beginFrame();
    const contact = this.#findLiveContact(signerFrame, frames);
    for (const [index, panel] of this.#panels.entries()) {
      // After a restart with another avatar, the receivers change skeletons at different times.
      if (!figure || frames[index]?.rotations.length !== 4 * figure.pose.nodes.length) continue;
      figure.applyFrame(frames[index], panel.client.faceNames, seconds / this.#panels.length);
      const errorMm = contact && measureContactError(contact, this.#signerPose, figure.pose);
      if (errorMm !== null) panel.errorsMm.push(errorMm);
      for (const [selector, camera] of Object.entries(panel.cameras)) {
        const rectangle = panel.section.querySelector(selector).getBoundingClientRect();
        camera.frameFigure(figure, seconds, { width: rectangle.width, height: rectangle.height, yaw });
        renderer.drawView(figure, camera, rectangle);
      }
    }
    if (performance.now() - this.#readingTimeMs > READING_INTERVAL_MS) this.#showReadings();
  }

  /** Returns whether to skip drawing, so that a slow browser reads the backlog that one socket has. */
  #isAwaitingFrames([full, copy]) {
    const isSkewed = full?.state === "live" && Math.abs(full.time - copy?.time) > MAX_DRAWN_SKEW_SECONDS;
    this.#skippedFrameCount = isSkewed ? (this.#skippedFrameCount + 1) % (MAX_SKIPPED_FRAMES + 1) : 0;
    return this.#skippedFrameCount > 0;
  }

  #findLiveContact(signerFrame, frames) {
    if (this.#signerClient.state !== "live" || signerFrame?.state !== "live") return null;
    if (!frames.every((frame) => Math.abs(frame?.time - signerFrame.time) < MAX_MEASURED_SKEW_SECONDS)) return null;
    this.#signerPose.applyFrame(signerFrame);
    return findContact(this.#signerPose);
  }

  #showReadings() {
    const [now, { client }] = [performance.now(), this.#session];
    this.#readingTimeMs = now;
    setText(document.getElementById("latency"), client.state === "live" ? `${client.latencyMs.toFixed(0)} ms` : "–");
    for (const { section, errorsMm } of this.#panels) {
      const reading = section.querySelector(".contact-error");
      if (errorsMm.length) {
        setText(reading, `${(errorsMm.reduce((a, b) => a + b) / errorsMm.length).toFixed(1)} mm`);
        [errorsMm.length, this.#contactTimeMs] = [0, now];
      } else if (now - this.#contactTimeMs > CONTACT_HOLD_MS) {
        setText(reading, client.state === "live" ? "no contact" : "–");
      }
    }
  }
}
