// Which of the report's paths overlap a typed one. Python has the pattern rules: this looks its
// answers up, or runs the automata that it compiled.

const SLASH = 47n;
const compiled = data.paths;
const fileName = new RegExp(compiled.file_name, "u");
const states = compiled.states.map(([stay, advance, wholeFolders]) =>
  ({ stay: BigInt(stay), advance: BigInt(advance), wholeFolders }));
const caseless = (name) => (compiled.ignore_case ? name.toLowerCase().replaceAll("ς", "σ") : name);
const answers = new Map(compiled.answers);
const answered = new Set([...answers.keys()].map(caseless));

/** The places in the chain that these bytes lead to. */
function walk(chain, bytes) {
  let places = new Set([0]), atStart = true;
  for (const byte of bytes) {
    const next = new Set();
    for (const place of places) {
      const { stay, advance, wholeFolders } = states[chain[place]];
      if ((stay >> byte) & 1n) next.add(place);
      if ((advance >> byte) & 1n && (atStart || !wholeFolders)) next.add(place + 1);
    }
    [places, atStart] = [next, byte === SLASH];
    if (!places.size) break;
  }
  return places;
}

/** Whether the automata can answer for it. Anything that may be syntax is left to Python. */
function isPlain(name, isFolder) {
  const parts = name.split("/"), key = caseless(name);
  return (
    !/[*?[\]{}\\:\p{C}]|^[!#~]|^\s|\s$/u.test(name) &&
    parts.every((part) => !["", ".", ".."].includes(part)) &&
    !compiled.links.some((link) => `${key}/`.startsWith(`${caseless(link)}/`)) &&
    (isFolder || !compiled.folder_names.includes(caseless(parts.at(-1)))) &&
    !(compiled.ignore_case && answered.has(key)) &&
    !compiled.links.some((link) => caseless(link).startsWith(`${key}/`))
  );
}

function overlappingIndexes(typed) {
  const text = typed.replace(/\/(\.?\/)+/g, "/").replace(/^\.\/(?=.)/, "").normalize();
  const known = answers.get(typed) ?? answers.get(text);
  if (known) return known;
  const name = text.replace(/\/$/, ""), onlyFolder = name !== text;
  const isFolder = onlyFolder || !fileName.test(name);
  if (!isPlain(name, isFolder)) return null;
  const bytesOf = (path) => [...new TextEncoder().encode(caseless(compiled.prefix + path))].map(BigInt);
  const file = bytesOf(name), folder = bytesOf(`${name}/`);
  const overlaps = ([chain, deadEnds]) =>
    (!onlyFolder && walk(chain, file).has(chain.length - 1)) ||
    (isFolder && [...walk(chain, folder)].some((place) => !deadEnds.includes(place)));
  return compiled.chains.filter(([, chains]) => chains.some(overlaps)).map(([index]) => index);
}

/** The set of those paths, or nothing where only `--path` can tell. */
function overlapping(typed) {
  const indexes = overlappingIndexes(typed);
  return indexes && new Set(indexes.map((index) => compiled.stored[index]));
}
