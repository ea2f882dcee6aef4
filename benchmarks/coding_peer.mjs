// Asks cc-safety-net about each command of a JSON list, as text. Prints which it stops, and the CPU time of a warm pass.
import { readFileSync } from "node:fs";

const [api, file, cwd] = process.argv.slice(2);
const { checkCommand } = await import(api);
const commands = JSON.parse(readFileSync(file, "utf8"));
const stops = (command) => checkCommand({ command, cwd }).kind === "deny";

commands.slice(0, 500).forEach(stops);
const start = process.cpuUsage();
const stopped = commands.map(stops);
const { user, system } = process.cpuUsage(start);
console.log(JSON.stringify({ stopped, seconds: (user + system) / 1e6 }));
