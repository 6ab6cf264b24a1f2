// Draws a tracked image with its landmarks.

const ARMS = [[15, 13, 11, 12, 14, 16]];
const HAND = [[0, 1, 2, 3, 4], [0, 5, 6, 7, 8], [9, 10, 11, 12], [13, 14, 15, 16], [0, 17, 18, 19, 20], [5, 9, 13, 17]];

/** Draws `image` on `canvas`, and over it the arms and hands of `frame`. */
export function drawPreview(canvas, image, frame) {
  const { width, height } = image;
  const context = Object.assign(canvas, { width, height }).getContext("2d");
  context.drawImage(image, 0, 0);
  Object.assign(context, { lineWidth: Math.max(width / 320, 1.5), lineJoin: "round" });
  for (const [points, chains, colour] of [[frame.pose, ARMS, "#fff"], [frame.left_hand, HAND, "#56a0e9"], [frame.right_hand, HAND, "#f0a032"]]) {
    context.strokeStyle = colour;
    for (const chain of points ? chains : []) {
      context.beginPath();
      for (const index of chain) context.lineTo(points[index][0] * width, points[index][1] * height);
      context.stroke();
    }
  }
}
