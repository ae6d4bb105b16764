export interface DiffLine {
  change: "kept" | "removed" | "added";
  text: string;
}

/** The fewest removals and additions of lines that lead from one text to the other. */
export function lineDiff(before: string, after: string): DiffLine[] {
  const [old = [], fresh = []] = [before, after].map((text) => (text ? text.split("\n") : []));
  // For each pair of positions, the length of the longest common subsequence of the lines from there on.
  const width = fresh.length + 1;
  const lengths = new Uint32Array((old.length + 1) * width);
  const common = (i: number, j: number) => lengths[i * width + j] ?? 0;
  for (let i = old.length - 1; i >= 0; i--) {
    for (let j = fresh.length - 1; j >= 0; j--) {
      lengths[i * width + j] =
        old[i] === fresh[j] ? common(i + 1, j + 1) + 1 : Math.max(common(i + 1, j), common(i, j + 1));
    }
  }

  const lines: DiffLine[] = [];
  for (let i = 0, j = 0; i < old.length || j < fresh.length;) {
    const removes = i < old.length && (j === fresh.length || common(i + 1, j) >= common(i, j + 1));
    const change = old[i] === fresh[j] ? "kept" : removes ? "removed" : "added";
    lines.push({ change, text: (change === "added" ? fresh[j] : old[i]) ?? "" });
    if (change !== "added") i++;
    if (change !== "removed") j++;
  }
  return lines;
}
