// A page's connection to one stream, with the avatar that it shows.
import { Client } from "../../core/client.js";
import { getStreamUrl } from "../../core/connection.js";
import { Character } from "../../three/character.js";
import { Figure } from "./figure.js";
import { disposeModel, parseModel } from "./model.js";
import { describeFailure, describeStreamName, fetchFromServer, fetchServerInfo, getToken } from "./server.js";

const RETRY_DELAY_MS = 3000;

/**
 * @typedef {{reason: string, text: string}} Problem `reason` is a client's failure, "invalid_stream" or "model".
 */

/** Parses `file` for `renderer`, for a session's `localAvatar`. Throws an Error that names the cause. */
export async function openLocalAvatar(file, renderer) {
  const model = await parseModel(await file.arrayBuffer(), renderer.webgl);
  const character = new Character(model.vrm ?? model.root);
  return { name: file.name, model, joints: character.joints, declaration: character.declaration };
}

/** Receives a stream, and keeps `figure` in step with the server's avatar across restarts. */
export class StreamSession {
  /** @type {Figure | null} */
  figure = null;
  /** @type {Problem | null} */
  #problem = null;
  #options;
  #renderer;
  #clients = [];
  #file = { model: null, etag: "", skeletonText: "" };
  #loadCount = 0;

  /**
   * @param {import("./renderer.js").FigureRenderer} renderer
   * @param {{stream: string, avatar?: string, localAvatar?: object, anchor?: boolean}} options
   */
  constructor(renderer, options) {
    [this.#renderer, this.#options] = [renderer, options];
    const text = describeStreamName(options.stream);
    if (text) {
      this.#problem = { reason: "invalid_stream", text };
      return;
    }
    /** The receiver of the retargeted frames; undefined if the stream name is invalid. */
    this.client = this.openAvatarClient("full");
    this.client.on("skeleton", (skeleton) => this.#loadFigure(skeleton));
  }

  /** Why nothing can be shown or played; null if there is no problem. */
  get problem() {
    const { reason, message } = this.client?.failure ?? {};
    if (reason === "unknown_avatar") return { reason, text: `The server has no avatar “${this.#options.avatar}”.` };
    return reason ? { reason, text: describeFailure({ reason, message }) } : this.#problem;
  }

  /** Returns another receiver of the stream, with the hello's `fields`. It closes with the session. */
  openClient(fields) {
    const { stream, anchor } = this.#options;
    const client = new Client(getStreamUrl(stream), { token: getToken(), anchor, ...fields });
    this.#clients.push(client);
    return client;
  }

  /** Returns a receiver of frames for `figure`, computed by `method`. */
  openAvatarClient(method) {
    const { avatar, localAvatar } = this.#options;
    return this.openClient({ method, ...(localAvatar?.declaration ?? { avatar }) });
  }

  /** Disconnects, and releases the server's model. */
  close() {
    this.#loadCount++;
    for (const client of this.#clients) client.close();
    if (this.#file.model) disposeModel(this.#file.model);
  }

  async #loadFigure(skeleton) {
    const [loadNumber, { localAvatar }] = [++this.#loadCount, this.#options];
    const skeletonText = JSON.stringify(skeleton);
    if (skeletonText !== this.#file.skeletonText) [this.figure, this.#file.etag] = [null, ""];
    try {
      const download = localAvatar ? null : await this.#downloadModel();
      if (loadNumber !== this.#loadCount) return;
      if (download && this.#file.model) disposeModel(this.#file.model);
      if (download) this.figure = new Figure(download.model, skeleton);
      this.figure ??= new Figure(localAvatar.model, skeleton, localAvatar.joints);
      Object.assign(this.#file, download, { skeletonText });
      this.#problem = null;
    } catch (error) {
      if (loadNumber !== this.#loadCount) return;
      this.#problem = { reason: "model", text: `Cannot show the avatar: ${error.message}.` };
      // fetch throws a TypeError for a network failure, and a proxy answers 5xx for one.
      if (error instanceof TypeError || error.status >= 500)
        setTimeout(() => loadNumber === this.#loadCount && this.#loadFigure(skeleton), RETRY_DELAY_MS);
    }
  }

  /** Returns the server's model and its ETag, or null if it is the one already shown. */
  async #downloadModel() {
    const name = this.#options.avatar ?? (await fetchServerInfo(this.#options.stream)).avatars[0];
    const response = await fetchFromServer(`/avatars/${encodeURIComponent(name)}`, {
      "If-None-Match": this.#file.etag,
    });
    if (response.status === 304) return null;
    return {
      model: await parseModel(await response.arrayBuffer(), this.#renderer.webgl),
      etag: response.headers.get("ETag"),
    };
  }
}
