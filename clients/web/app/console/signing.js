// The form that queues utterances and sets their speed.
import { setText } from "../shared/dom.js";
import { fetchFromServer } from "../shared/server.js";
import { GlossList } from "./glosses.js";

const SPEED_SETTLE_MS = 700; // A request made sooner after a change may overtake it.
const form = document.forms.signing;

/** Sends the form's requests through the current client. */
export class SigningForm {
  #client;
  #glossList = new GlossList([]);
  #hasGlossList = false;
  #info = null;
  #speedChangeTimeMs = -Infinity;

  constructor() {
    form.onsubmit = (event) => {
      event.preventDefault();
      this.#queueUtterance();
    };
    form.cancel.onclick = () => this.#client.cancel();
    form.glosses.onfocus = () => this.#loadGlosses();
    form.glosses.oninput = () => {
      this.showError("");
      this.#showCompletions();
    };
    form.speed.oninput = () => {
      this.#speedChangeTimeMs = performance.now();
      this.#client.setSpeed(form.speed.valueAsNumber);
      this.#showSpeed(form.speed.valueAsNumber);
    };
  }

  /** Replaces the client. The form is disabled until `showServerInfo` is called. */
  setClient(client) {
    this.#client = client;
    this.showServerInfo(null);
  }

  /** Shows `info` from /info, which was requested at `requestTimeMs`; null while there is no connection. */
  showServerInfo(info, requestTimeMs) {
    const wasConnected = Boolean(this.#info);
    this.#info = info;
    for (const name of ["sign", "cancel", "speed"]) form[name].disabled = !info?.can_publish;
    if (wasConnected !== Boolean(info)) this.showError("");
    if (!info) return setText(document.getElementById("speed-text"), "");
    if (requestTimeMs - this.#speedChangeTimeMs > SPEED_SETTLE_MS) this.#showSpeed(info.speed);
    if (!wasConnected) this.#loadGlosses();
  }

  /** Shows `text` under the form until the next request or edit. */
  showError(text) {
    setText(document.getElementById("signing-error"), text);
  }

  get #isSpellingOnly() {
    return Boolean(this.#info?.spells_unknown) && !this.#glossList.examples.length;
  }

  async #queueUtterance() {
    const [client, text] = [this.#client, form.glosses.value.trim()];
    if (!this.#hasGlossList) await this.#loadGlosses(); // An empty list would fingerspell the whole line.
    const caption = form.caption.value.trim() || (this.#isSpellingOnly ? text : undefined);
    this.showError("");
    const glosses = this.#isSpellingOnly ? [`fs-${text.replace(/^fs-/i, "")}`] : this.#glossList.parseLine(text);
    const { kind, message } = await client.play(glosses, { caption });
    if (client === this.#client && ["refused", "full"].includes(kind)) this.showError(`Not signed: ${message}.`);
  }

  async #loadGlosses() {
    const body = await fetchFromServer("/lexicon")
      .then((response) => response.json())
      .catch(() => null);
    if (!body) return; // The connection's status reports the cause.
    [this.#glossList, this.#hasGlossList] = [new GlossList(body.glosses), true];
    setText(document.getElementById("glosses-label"), this.#isSpellingOnly ? "Text to fingerspell" : "Glosses");
    document.getElementById("alphabet-note").hidden = !this.#isSpellingOnly;
    form.glosses.placeholder = this.#isSpellingOnly ? "Your name" : this.#glossList.examples.join(" ") || "fs-ANNA";
    this.#showCompletions();
  }

  #showCompletions() {
    const lines = this.#glossList.completeLine(form.glosses.value);
    form.glosses.list.replaceChildren(...lines.map((line) => new Option(line, line)));
  }

  #showSpeed(speed) {
    form.speed.value = speed;
    form.speed.ariaValueText = `${Number(speed.toFixed(2))}×`;
    setText(document.getElementById("speed-text"), form.speed.ariaValueText);
  }
}
