import type { Option } from "@/ui/fields";

/** `Asia/Tokyo` becomes "Tokyo (Asia)", so that typing the city picks it from a list. */
export function zoneLabel(zone: string) {
  const [city, ...regions] = zone.replaceAll("_", " ").split("/").toReversed();
  return regions.length > 0 ? `${city} (${regions.join(", ")})` : zone;
}

/** The zones that the browser knows, with one more that it may spell otherwise. */
export function zoneOptions(chosen: string): Option[] {
  const zones = new Set([chosen, "UTC", ...Intl.supportedValuesOf("timeZone")]);
  return [...zones].map((value) => ({ value, label: zoneLabel(value) })).sort((a, b) => a.label.localeCompare(b.label));
}

/** A moment as the clocks of a zone show it, in the form of a `datetime-local` field. Swedish dates have that order. */
export const wallClock = (moment: string, timeZone: string) =>
  new Date(moment).toLocaleString("sv-SE", { timeZone }).slice(0, 16).replace(" ", "T");

export function timeIn(moment: string, timeZone: string) {
  const time = new Date(moment).toLocaleString(undefined, { dateStyle: "medium", timeStyle: "short", timeZone });
  return `${time} in ${zoneLabel(timeZone)}`;
}
