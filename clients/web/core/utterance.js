// The types of an utterance's grammar controls. They are sent as written, and the server validates them.

/**
 * @typedef {object} GlossSpec A sign with its own controls.
 * @property {string} gloss A name in the lexicon, or `fs-WORD` to fingerspell.
 * @property {number} [speed] A rate multiplier, from 0.1 to 4.
 * @property {number} [hold] Seconds to hold the sign's end.
 * @property {number} [repeat] The total count, 1 or more.
 * @property {"left" | "right" | [number, number, number]} [place] The signer's side, or metres in glTF axes.
 * @property {string[]} [visemes] Spread evenly over the sign.
 */

/** @typedef {string | GlossSpec | {pause: number}} UtteranceItem A gloss, or a pause in seconds. */

/**
 * @typedef {object} GrammarSpan Non-manual marking of the items `start` to `end`, both inclusive.
 * @property {number} start
 * @property {number} end
 * @property {number} [brows] From -1 (lowered) to 1 (raised).
 * @property {"shake" | "nod"} [head]
 * @property {"left" | "right" | "forward" | "back"} [trunk]
 * @property {"left" | "right" | "up" | "down"} [gaze]
 */

export {};
