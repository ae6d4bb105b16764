import type { SessionState } from "gql-server-client";

import { SummaryDocument, type SummaryQuery } from "@/api/generated";
import { useLive } from "@/api/live";

export type Summary = SummaryQuery["session"] | undefined;

export const useSummary = ({ id = "" }: SessionState): Summary => useLive(SummaryDocument, { id }).data?.session;
