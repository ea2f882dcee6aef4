/** Answers the server's questions about this machine's files, so that path rules follow symbolic links. */

import { lstatSync, readlinkSync, type Stats, statSync } from "node:fs";
import { homedir } from "node:os";
import { dirname, isAbsolute, join, parse, sep } from "node:path";
import type { Place } from "./wire.ts";

const SIZE = "size:";
const MOST_LINKS = 64; // more than any system follows

export function localPlace(): Place {
  const tmpdir = process.env.TMPDIR ?? "";
  return { cwd: process.cwd(), home: homedir(), tmpdir: isAbsolute(tmpdir) ? tmpdir : null, links: {} };
}

export function askDisk(question: string): string {
  if (!question.startsWith(SIZE)) return realPath(question);
  const file = question.slice(SIZE.length);
  if (!look(statSync, dirname(file))?.isDirectory()) return question;
  const found = look(statSync, file);
  return String(found?.isFile() ? found.size : 0);
}

/** `fs.realpath` fails on a file that is yet to be written, and so on a link to one. */
function realPath(path: string): string {
  const names: string[] = [];
  const enter = (target: string, from: string) => {
    const { root } = parse(target);
    for (const name of target
      .slice(root.length)
      .split(sep === "/" ? "/" : /[\\/]/)
      .reverse())
      names.push(name);
    return root || from;
  };
  let real = enter(path, process.cwd());
  for (let links = 0, name = names.pop(); name !== undefined; name = names.pop()) {
    const next = join(real, name);
    const follows = look(lstatSync, next)?.isSymbolicLink() && links++ < MOST_LINKS;
    real = follows ? enter(readlinkSync(next), real) : next;
  }
  return real;
}

function look(stat: (path: string) => Stats, path: string): Stats | undefined {
  try {
    return stat(path);
  } catch {
    return undefined;
  }
}
