// A camera or a video file, as a sequence of images.

const MAX_IMAGE_PIXELS = 960;
const MAX_FILE_STEP_SECONDS = 0.1;
const CAMERA_ERROR_TEXTS = {
  NotAllowedError: "The browser was not allowed to use the camera. Allow it in the site's settings.",
  NotFoundError: "No camera was found.",
  NotReadableError: "The camera cannot be read. Another program may be using it.",
};

/** Plays one camera or file, until `close`. */
export class VideoInput {
  video = Object.assign(document.createElement("video"), { muted: true, playsInline: true });
  #canvas = document.createElement("canvas");
  #capturedTime = -1;
  #isClosed = false;

  /** Starts the camera `deviceId`, or the default one. Throws an Error that names the cause. */
  async openCamera(deviceId) {
    if (!navigator.mediaDevices) throw new Error("A browser allows the camera only on localhost or over HTTPS.");
    const video = { deviceId: deviceId ? { exact: deviceId } : undefined, width: 1280, height: 720 };
    this.video.srcObject = await navigator.mediaDevices.getUserMedia({ video }).catch((error) => {
      throw new Error(CAMERA_ERROR_TEXTS[error.name] ?? `Cannot start the camera: ${error.message || error.name}.`);
    });
    if (this.#isClosed) this.close(); // It was closed while the browser asked for permission.
    else await this.video.play();
  }

  /** Starts to play `file`. Throws an Error if the browser cannot decode it. */
  async openFile(file) {
    this.video.src = URL.createObjectURL(file);
    await this.video.play().catch(() => {});
    if (!this.video.videoWidth) throw new Error(`This browser cannot play “${file.name}” as a video.`);
  }

  /** Whether more images will follow. */
  get isActive() {
    return !this.#isClosed && !this.video.ended && !this.video.error && this.video.srcObject?.active !== false;
  }

  /** Returns a canvas with the current image, or null if that has already been captured. */
  captureImage(isMirrored) {
    const [{ video }, canvas] = [this, this.#canvas];
    const frame = video.readyState >= video.HAVE_CURRENT_DATA ? new VideoFrame(video) : null;
    const time = frame?.timestamp ?? this.#capturedTime;
    frame?.close();
    if (time === this.#capturedTime) return null;
    this.#capturedTime = time;
    const scale = Math.min(MAX_IMAGE_PIXELS / Math.max(video.videoWidth, video.videoHeight), 1);
    [canvas.width, canvas.height] = [video.videoWidth * scale, video.videoHeight * scale];
    const context = canvas.getContext("2d");
    if (isMirrored) context.setTransform(-1, 0, 0, 1, canvas.width, 0);
    context.drawImage(video, 0, 0, canvas.width, canvas.height);
    return canvas;
  }

  /** Slows a file down, so that a tracker that takes `trackingSeconds` for an image skips no handshape. */
  limitSpeed(trackingSeconds) {
    if (this.video.src) this.video.playbackRate = Math.min(Math.max(MAX_FILE_STEP_SECONDS / trackingSeconds, 1 / 16), 1);
  }

  /** Releases the camera or the file. */
  close() {
    this.#isClosed = true;
    this.video.pause();
    for (const track of this.video.srcObject?.getTracks() ?? []) track.stop();
    URL.revokeObjectURL(this.video.src);
  }
}
