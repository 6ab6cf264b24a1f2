// Prints the Khronos validator's errors and warnings for a GLB or VRMA file.
import { readFileSync } from "node:fs";
import validator from "gltf-validator";

const report = await validator.validateBytes(new Uint8Array(readFileSync(process.argv[2])), {
  format: "glb",
  maxIssues: 0,
});
console.log(JSON.stringify(report.issues.messages.filter((message) => message.severity < 2)));
