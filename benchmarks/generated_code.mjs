// What generated_code.py runs: times some decoders on one frame, in turns, and prints their medians and boxes.
import { readFileSync } from "node:fs";

const { decoders, files, size: [height, width] } = JSON.parse(process.argv[2]);
const modules = await Promise.all(decoders.map((url) => import(url)));
const outputs = files.map((file, at) => new modules[0].OUTPUT_TYPES[at](new Uint8Array(readFileSync(file)).buffer));
const times = modules.map(() => []);
for (let round = 0; round < 5; round++) {
    modules.forEach(({ decode }, at) => {
        for (const end = performance.now() + 50; performance.now() < end; ) {
            const start = performance.now();
            decode(outputs, width, height);
            if (round > 1) times[at].push(performance.now() - start);  // the first rounds warm the compiler up
        }
    });
}
const results = modules.map(({ decode }, at) => ({
    ms: times[at].sort((a, b) => a - b)[times[at].length >> 1],
    rows: decode(outputs, width, height).map((box) => [box.x1, box.y1, box.x2, box.y2, box.score, box.classId]),
}));
console.log(JSON.stringify(results));
