import type { Option } from "./fields";

export const namesAsOptions = (names: string[]): Option[] =>
  [...new Set(names)].map((name) => ({ value: name, label: name }));

/** Those that share a name are told apart by their handles. */
export function nodesAsOptions(nodes: { id: string; name: string; handle?: string }[]): Option[] {
  return nodes.map(({ id, name, handle }) => {
    const isAmbiguous = handle && nodes.some((other) => other.name === name && other.id !== id);
    return { value: id, label: isAmbiguous ? `${name} (@${handle})` : name };
  });
}

/** Leaves out the picks that were deleted since. A list that has not come yet rules none out. */
export const stillThere = (ids: string[], nodes: { id: string }[] | undefined) =>
  ids.filter((id) => nodes?.some((node) => node.id === id) ?? true);

export const idsOf = (nodes: { id: string }[]) => nodes.map((node) => node.id);
