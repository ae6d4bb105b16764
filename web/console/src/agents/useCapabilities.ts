import { useQuery } from "@apollo/client/react";

import { CapabilitiesDocument } from "@/api/generated";

/** Read at each use, because the server may have restarted with another configuration. */
export function useCapabilities() {
  const { data, error } = useQuery(CapabilitiesDocument, { fetchPolicy: "no-cache" });
  return { capabilities: data?.capabilities, error };
}
