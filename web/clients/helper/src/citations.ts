const NUMBERS = String.raw`(?:\^|(?:sources?|markers?|passages?):? )?\d{1,9}(?:[-–]\d{1,9})?`;

/** Finds markers in a reply as the server's citations.py does, such as `[3]`, `[3, 4]`, `[3-5]` and `【3†source】`. */
export const CITATION_MARKERS = new RegExp(
  `[[【［]${NUMBERS}(?: *[,;、，] *${NUMBERS})*(?:†[^\\]】\\n]{0,40})?[\\]】］]`,
  "gi",
);
