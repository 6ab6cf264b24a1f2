// Parses and completes a line of glosses. A gloss in the lexicon may contain spaces.

const MAX_COMPLETIONS = 30;
const MAX_WORDS_PER_GLOSS = 6;

/** The server's glosses, for case-insensitive look-up. */
export class GlossList {
  #glosses;
  #keys;

  /** @param {string[]} glosses */
  constructor(glosses) {
    this.#glosses = glosses;
    this.#keys = new Set(glosses.map((gloss) => gloss.toLowerCase()));
    this.examples = glosses.slice(0, 2);
  }

  /** Returns the glosses in `text`: each is the longest run of words in the lexicon, or else one word. */
  parseLine(text) {
    const [words, glosses] = [text.split(/\s+/).filter(Boolean), []];
    while (words.length) {
      let count = Math.min(words.length, MAX_WORDS_PER_GLOSS);
      while (count > 1 && !this.#keys.has(words.slice(0, count).join(" ").toLowerCase())) count--;
      glosses.push(words.splice(0, count).join(" "));
    }
    return glosses;
  }

  /** Returns `text` with its last word completed, for each gloss that starts with that word. */
  completeLine(text) {
    const prefix = text.split(/\s/).at(-1);
    const matches = this.#glosses.filter((gloss) => gloss.toLowerCase().startsWith(prefix.toLowerCase()));
    return matches.slice(0, MAX_COMPLETIONS).map((gloss) => text.slice(0, text.length - prefix.length) + gloss);
  }
}
