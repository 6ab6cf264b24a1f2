// Builds ../dist/pages. Each directory here that has an index.html is a page: it becomes NAME/index.html, and
// its main.js and style.css become assets/NAME.js and assets/NAME.css.
import { build } from "esbuild";
import { cpSync, existsSync, readdirSync, rmSync } from "node:fs";
import { basename } from "node:path";

const OUTPUT_DIRECTORY = "../dist/pages";
/** Files in node_modules that the pages fetch from /assets/ at run time. */
const RUNTIME_FILES = [
  "three/examples/jsm/libs/basis/basis_transcoder.js",
  "three/examples/jsm/libs/basis/basis_transcoder.wasm",
  "three/examples/jsm/libs/draco/gltf/draco_decoder.wasm",
  "three/examples/jsm/libs/draco/gltf/draco_wasm_wrapper.js",
];

const pageNames = readdirSync(".").filter((name) => existsSync(`${name}/index.html`));
rmSync(OUTPUT_DIRECTORY, { recursive: true, force: true });
await build({
  entryPoints: pageNames.flatMap((name) =>
    ["main.js", "style.css"].map((file) => ({ in: `${name}/${file}`, out: name })),
  ),
  outdir: `${OUTPUT_DIRECTORY}/assets`,
  alias: { three: "three" }, // Resolves the library's imports here too, so that there is one copy.
  bundle: true,
  splitting: true,
  minify: true,
  format: "esm",
});
for (const name of pageNames) cpSync(`${name}/index.html`, `${OUTPUT_DIRECTORY}/${name}/index.html`);
for (const path of RUNTIME_FILES) cpSync(`node_modules/${path}`, `${OUTPUT_DIRECTORY}/assets/${basename(path)}`);
