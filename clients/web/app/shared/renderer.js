// Lights a figure, and draws it on a canvas.
import {
  DirectionalLight,
  Group,
  HemisphereLight,
  NeutralToneMapping,
  PMREMGenerator,
  Scene,
  WebGLRenderer,
} from "three";
import { RoomEnvironment } from "three/addons/environments/RoomEnvironment.js";

const MAX_PIXEL_RATIO = 2;
/** The intensity and the direction, in the camera's frame, of the key, fill and two rim lights. */
const LIGHTS = [
  [1.8, [-0.5, 0.55, 1]],
  [0.7, [1, -0.1, 0.7]],
  [1.3, [1, 0.5, -0.9]],
  [0.7, [-1, 0.4, -0.9]],
];

/** Draws views of one figure on a transparent canvas. */
export class FigureRenderer {
  #scene = new Scene();
  #lights = new Group();
  #figure;
  #environment;

  /** Returns a renderer for `canvas`, or null if the browser has no WebGL 2. */
  static create(canvas) {
    try {
      return new FigureRenderer(canvas);
    } catch {
      return null;
    }
  }

  constructor(canvas) {
    this.webgl = new WebGLRenderer({ canvas, antialias: true, alpha: true });
    this.webgl.toneMapping = NeutralToneMapping;
    for (const [intensity, direction] of LIGHTS) {
      const light = new DirectionalLight(0xffffff, intensity);
      light.position.set(...direction);
      this.#lights.add(light);
    }
    this.#scene.add(new HemisphereLight(0xffffff, 0xc4b0ac, 1.35), this.#lights);
  }

  /** Matches the drawing buffer to the canvas's size on the page, and clears it. */
  beginFrame() {
    const { clientWidth, clientHeight, width, height } = this.webgl.domElement;
    const ratio = Math.min(devicePixelRatio, MAX_PIXEL_RATIO);
    if (width !== Math.floor(clientWidth * ratio) || height !== Math.floor(clientHeight * ratio)) {
      this.webgl.setDrawingBufferSize(clientWidth, clientHeight, ratio);
    }
    this.webgl.setScissorTest(false);
    this.webgl.clear();
  }

  /** Draws `figure` as `camera` sees it, in the `rectangle` of the canvas, which is in client coordinates. */
  drawView(figure, camera, rectangle) {
    if (figure !== this.#figure) this.#setFigure(figure);
    const canvas = this.webgl.domElement.getBoundingClientRect();
    const viewport = [
      rectangle.left - canvas.left,
      canvas.bottom - rectangle.bottom,
      rectangle.width,
      rectangle.height,
    ];
    this.webgl.setViewport(...viewport);
    this.webgl.setScissor(...viewport);
    this.webgl.setScissorTest(true);
    this.#lights.quaternion.copy(camera.quaternion);
    this.webgl.render(this.#scene, camera);
  }

  #setFigure(figure) {
    this.#figure?.object.removeFromParent();
    this.#scene.add((this.#figure = figure).object);
    // Metal reflects only its environment, which is slow to prepare and to sample without a GPU.
    let hasMetal = false;
    figure.object.traverse(
      (node) => (hasMetal ||= [node.material].flat().some((material) => material?.metalness > 0.5)),
    );
    if (hasMetal)
      this.#environment ??= new PMREMGenerator(this.webgl).fromScene(new RoomEnvironment(), 0.04, 0.1, 100, {
        size: 64,
      }).texture;
    Object.assign(this.#scene, { environment: hasMetal ? this.#environment : null, environmentIntensity: 0.35 });
  }
}

/** Calls `onFrame` with the seconds since its previous call, once for each frame that the browser displays. */
export function runAnimationLoop(onFrame) {
  let previousTimeMs;
  requestAnimationFrame(function handleFrame(timeMs) {
    requestAnimationFrame(handleFrame);
    const seconds = (timeMs - (previousTimeMs ?? timeMs)) / 1000;
    previousTimeMs = timeMs;
    onFrame(seconds);
  });
}
