import type { Option } from "./fields";

export const namesAsOptions = (names: string[]): Option[] =>
  [...new Set(names)].map((name) => ({ value: name, label: name }));

export const nodesAsOptions = (nodes: { id: string; name: string }[]): Option[] =>
  nodes.map(({ id, name }) => ({ value: id, label: name }));

export const idsOf = (nodes: { id: string }[]) => nodes.map((node) => node.id);
