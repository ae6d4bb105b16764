import { useQuery } from "@apollo/client/react";

import { ViewerDocument } from "@/api/generated";

export const useIsAdmin = () => useQuery(ViewerDocument).data?.viewer.role === "ADMIN";

export const useSubject = () => useQuery(ViewerDocument).data?.viewer.subject ?? "";
