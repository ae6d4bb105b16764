import { toSegment } from "@/ui/segment";

export const ownerHref = (owner: string) => `/usage/owners/${toSegment(owner)}`;
