/** Any text as a part of an address. In hexadecimal, no router decodes it once too often or too seldom. */
export const toSegment = (text: string) =>
  Array.from(new TextEncoder().encode(text), (byte) => byte.toString(16).padStart(2, "0")).join("");

export const fromSegment = (segment: string) =>
  new TextDecoder().decode(Uint8Array.from(segment.match(/../g) ?? [], (pair) => parseInt(pair, 16)));
