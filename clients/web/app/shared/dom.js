// Small DOM helpers.

/** Sets the text of `element` only if it differs, so that a screen reader does not repeat a live region. */
export function setText(element, text) {
  if (element.textContent !== text) element.textContent = text;
}

/** Returns this page's URL with the query `parameters` replaced; an empty one is removed. */
export function buildPageUrl(parameters) {
  const url = new URL(location);
  for (const [name, value] of Object.entries(parameters)) {
    if (value) url.searchParams.set(name, value);
    else url.searchParams.delete(name);
  }
  return url;
}

export const NO_WEBGL_TEXT = "This browser cannot draw the avatar: it needs WebGL 2, which may be turned off.";
