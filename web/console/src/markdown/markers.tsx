import { CITATION_MARKERS } from "gql-server-client";
import { findAndReplace } from "mdast-util-find-and-replace";
import { createContext, type ReactNode, use } from "react";

/** Draws the number of a citation's marker. */
export const MarkerView = createContext<(marker: string) => ReactNode>((marker) => marker);

/** A remark plugin that makes a `cite` element of each marker in prose. */
export function remarkMarkers() {
  return (tree: Parameters<typeof findAndReplace>[0]) =>
    findAndReplace(
      tree,
      [CITATION_MARKERS, (value: string) => ({ type: "inlineCode", value, data: { hName: "cite" } })],
      {
        ignore: ["link", "linkReference"],
      },
    );
}

export function Markers({ children }: { children?: ReactNode }) {
  const view = use(MarkerView);
  const pieces = typeof children === "string" ? children.split(/(?<!†.*)(\d+)/) : [];
  return pieces.map((piece, index) => <span key={index}>{index % 2 ? view(piece) : piece}</span>);
}
