import { useQuery } from "@apollo/client/react";

import { ViewerDocument } from "@/api/generated";

export const useRole = () => useQuery(ViewerDocument).data?.viewer.role ?? "USER";

export const useIsAdmin = () => useRole() === "ADMIN";

export const useIsStaff = () => useRole() === "STAFF";

/** True for staff and for admins. */
export const useServesCustomers = () => useRole() !== "USER";

export const useSubject = () => useQuery(ViewerDocument).data?.viewer.subject ?? "";
