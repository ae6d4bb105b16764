/** An owner's name may hold any character. In hexadecimal, no router decodes it once too often or too seldom. */
export function ownerHref(owner: string) {
  const bytes = Array.from(new TextEncoder().encode(owner), (byte) => byte.toString(16).padStart(2, "0"));
  return `/usage/owners/${bytes.join("")}`;
}

export const ownerFrom = (segment: string) =>
  new TextDecoder().decode(Uint8Array.from(segment.match(/../g) ?? [], (pair) => parseInt(pair, 16)));
