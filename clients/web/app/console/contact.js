// Measures how well an avatar keeps the signer's contacts. The signer and the avatar are SkeletonPose objects.

const HAND_LENGTH_MM = 185; // Errors are scaled to an average adult's hand.
const CONTACT_HAND_LENGTHS = 0.15;
const HAND_POINT_PATTERN = /Hand|Thumb|Index|Middle|Ring|Little/;

/** Returns the names of two points of `signer` that touch: one on each hand, or else a thumb and a fingertip. */
export function findContact(signer) {
  const names = Object.keys(signer.points).filter((name) => HAND_POINT_PATTERN.test(name));
  const hands = ["left", "right"].map((side) => names.filter((name) => name.startsWith(side)));
  const betweenHands = hands[0].flatMap((from) => hands[1].map((to) => [from, to]));
  const withinHands = hands.flatMap((hand) => {
    const [thumbTips, fingertips] = [/ThumbTip/, /(?<!Thumb)Tip/].map((pattern) =>
      hand.filter((name) => pattern.test(name)),
    );
    return thumbTips.flatMap((from) => fingertips.map((to) => [from, to]));
  });
  return findNearestPair(signer, betweenHands) ?? findNearestPair(signer, withinHands);
}

function findNearestPair(pose, pairs) {
  let nearest = { pair: null, distance: CONTACT_HAND_LENGTHS * pose.handLength };
  for (const pair of pairs) {
    const distance = pose.measureDistance(...pair);
    if (distance < nearest.distance) nearest = { pair, distance };
  }
  return nearest.pair;
}

/** Returns the millimetres by which the distance in `pair` differs from the signer's; null if `avatar` lacks a point. */
export function measureContactError(pair, signer, avatar) {
  if (!pair.every((name) => name in avatar.points)) return null;
  const [expected, actual] = [signer, avatar].map((pose) => pose.measureDistance(...pair) / pose.handLength);
  return Math.abs(actual - expected) * HAND_LENGTH_MM;
}
