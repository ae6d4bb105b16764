import { CapabilitiesDocument } from "@/api/generated";
import { useLive } from "@/api/live";

/** They change when the server restarts with another configuration. */
export function useCapabilities() {
  const { data, error } = useLive(CapabilitiesDocument, {});
  return { capabilities: data?.capabilities, error };
}
