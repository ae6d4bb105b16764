import { diffArrays } from "diff";

export interface Piece {
  text: string;
  /** Whether the other text lacks it. */
  marked: boolean;
}

/** Past so many edits, two texts have nothing in common that would help a reader, and finding it is slow. */
const MOST_EDITS = 1000;

const segmenter = new Intl.Segmenter(undefined, { granularity: "word" });
const words = (text: string) => Array.from(segmenter.segment(text), ({ segment }) => segment);

/** A text in pieces, with the words marked in which it differs from `other`. `side` says which of the two is older. */
export function markDifferences(text: string, other: string, side: "old" | "new"): Piece[] {
  const [before, after] = side === "old" ? [text, other] : [other, text];
  const changes = diffArrays(words(before), words(after), { maxEditLength: MOST_EDITS });
  if (!changes) return [{ text, marked: true }];

  const own = changes.filter(({ added, removed }) => !(side === "old" ? added : removed));
  const isChanged = (index: number) => Boolean(own[index]?.added || own[index]?.removed);
  const pieces: Piece[] = [];
  own.forEach(({ value }, index) => {
    const piece = value.join("");
    // A space between two changed words joins them to one mark.
    const marked = isChanged(index) || (piece === " " && isChanged(index - 1) && isChanged(index + 1));
    const last = pieces.at(-1);
    if (last?.marked === marked) last.text += piece;
    else pieces.push({ text: piece, marked });
  });
  return pieces;
}

/** For each call, the one among `others` that it is compared with: an equal one, or else the next of the same tool. */
export function counterparts<Call extends { name: string; text: string }>(calls: Call[], others: Call[]) {
  const free = [...others];
  const take = (fits: (other: Call) => boolean) => {
    const index = free.findIndex(fits);
    return index < 0 ? undefined : free.splice(index, 1)[0];
  };
  const equal = calls.map(({ name, text }) => take((other) => other.name === name && other.text === text));
  return calls.map(({ name }, index) => equal[index] ?? take((other) => other.name === name));
}
