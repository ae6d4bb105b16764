const HIGHLIGHT = "search-match";
const WORD = /[\p{L}\p{N}]+/gu;

/** Marks a search's words in a message's element, and gives how far below its top the best match stands. */
export function markMatches(element: HTMLElement, search: string) {
  const words = search.match(WORD);
  const ranges: Range[] = [];
  const texts = document.createTreeWalker(element, NodeFilter.SHOW_TEXT);
  const pattern = new RegExp(words?.join("|") ?? "", "giu");
  while (words && texts.nextNode()) {
    const node = texts.currentNode;
    if (node.parentElement?.closest("header, footer")) continue;
    for (const { 0: match, index } of node.textContent?.matchAll(pattern) ?? []) {
      const range = new Range();
      range.setStart(node, index);
      range.setEnd(node, index + match.length);
      ranges.push(range);
    }
  }
  // A highlight leaves the nodes, which are React's, as they are. Firefox has it from version 140.
  if ("highlights" in CSS) CSS.highlights.set(HIGHLIGHT, new Highlight(...ranges));
  // The longest match is the most telling one, and not a small word that happens to come early.
  const best = ranges.toSorted((a, b) => String(b).length - String(a).length)[0];
  return best ? best.getBoundingClientRect().top - element.getBoundingClientRect().top : 0;
}
