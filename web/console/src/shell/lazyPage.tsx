import { Lock } from "lucide-react";
import { type ComponentType, lazy, Suspense } from "react";

import { ErrorBoundary } from "@/ui/ErrorBoundary";
import { EmptyState, Pending } from "@/ui/states";

import { useIsAdmin, useIsStaff } from "./viewer";

type Load<Props> = () => Promise<ComponentType<Props>>;

/** A page whose code is fetched when it is first opened. */
export function lazyPage<Props extends object>(load: Load<Props>) {
  const Loaded = lazy(async () => ({ default: await load() }));
  return function LazyPage(props: Props) {
    return (
      <ErrorBoundary fallback={(error) => <Pending error={error} />}>
        <Suspense fallback={<Pending />}>
          <Loaded {...props} />
        </Suspense>
      </ErrorBoundary>
    );
  };
}

export function lazyAdminPage<Props extends object>(load: Load<Props>, { forStaff = false } = {}) {
  const Allowed = lazyPage(load);
  return function AdminPage(props: Props) {
    const isStaff = useIsStaff();
    if (useIsAdmin() || (forStaff && isStaff)) return <Allowed {...props} />;
    return (
      <EmptyState icon={Lock} title="This page is for admins">
        Sign in with an admin’s key to see it.
      </EmptyState>
    );
  };
}
