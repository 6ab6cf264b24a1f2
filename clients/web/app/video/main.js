// Renders the stage one frame at a time, with no server, for clients/web/video.py.
import { Figure } from "../shared/figure.js";
import { SigningCamera } from "../shared/framing.js";
import { parseModel } from "../shared/model.js";
import { FigureRenderer } from "../shared/renderer.js";

const SUBTITLE_HEIGHT_FRACTION = 0.14; // Where a player shows two lines of subtitles.
const canvas = document.querySelector("canvas");

/** Loads the model at `url`, and returns a function from a frame to its image as a PNG data URL. */
window.createFrameRenderer = async ({ url, skeleton, faceNames, fps }) => {
  const [renderer, camera] = [new FigureRenderer(canvas), new SigningCamera()];
  const figure = new Figure(await parseModel(await (await fetch(url)).arrayBuffer(), renderer.webgl), skeleton);
  const rectangle = canvas.getBoundingClientRect();
  const { width, height } = rectangle;
  return (frame) => {
    figure.applyFrame(frame, faceNames, 1 / fps);
    camera.frameFigure(figure, 1 / fps, { width, height, bottomInset: SUBTITLE_HEIGHT_FRACTION * height });
    renderer.beginFrame();
    renderer.drawView(figure, camera, rectangle);
    return canvas.toDataURL();
  };
};
